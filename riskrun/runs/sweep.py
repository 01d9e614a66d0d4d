"""A sweep's folder, and finding the runs under any folder."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from riskrun import files
from riskrun.errors import InputError
from riskrun.runs.folder import FORMAT_VERSION, Folder, safe_name
from riskrun.runs.migration import current_config
from riskrun.runs.run import RunFolder
from riskrun.training.caches import SharedFolder


class SweepFolder(Folder):
    """``sweep.json`` holds every job's configuration, so that unstarted jobs can be resumed."""

    record_name = "sweep.json"
    required = {"jobs": dict, "launcher": dict}  # noqa: RUF012

    def plan(
        self,
        jobs: dict[str, dict[str, Any]],
        launcher: dict[str, Any],
        data: dict[str, str],
        **more: Any,
    ) -> None:
        """``data`` has the hash of each job's data.

        ``more`` is the sweep's ``search``, or what it plans of its ``trials``. Those stay until
        they are given again.
        """
        earlier = self.record() if self.exists() else {}
        record = {"format_version": FORMAT_VERSION, "launcher": launcher, "jobs": jobs}
        files.write_json(self.path / self.record_name, earlier | record | {"data": data} | more)

    def data(self) -> dict[str, str]:
        """Each job's hash, as it was planned. Format 1 has none."""
        return self.record().get("data", {})

    def jobs(self) -> dict[str, dict[str, Any]]:
        """Each job's configuration, by the name of its folder."""
        jobs = self.record()["jobs"]
        if odd := [name for name in jobs if Path(name).name != name or name in ("", "..")]:
            raise InputError(f"{self.path / self.record_name} has a job named {odd[0]!r}.")
        return {name: current_config(config) for name, config in jobs.items()}

    def runs(self) -> list[RunFolder]:
        return [RunFolder(self.path / name) for name in self.jobs()]

    @property
    def trials(self) -> "SweepFolder":
        """The trials of its search, which are none of its own jobs."""
        return SweepFolder(self.path / "trials")

    def shared(self, key: str) -> SharedFolder:
        """For the work that the jobs with this ``key`` have in common."""
        return SharedFolder(self.path / ".shared" / key)

    def drop_shared(self) -> None:
        shutil.rmtree(self.path / ".shared", ignore_errors=True)

    @property
    def launcher_dir(self) -> Path:
        return self.path / "launcher"


def studies_of(runs: Iterable[RunFolder]) -> dict[Path, dict[str, Any]]:
    """The study that chose a run's settings, by the run's path, for those runs that have one."""
    places = {run.path.resolve(): run.path for run in runs}
    found: dict[Path, dict[str, Any]] = {}
    for sweep in filter(SweepFolder.exists, map(SweepFolder, {path.parent for path in places})):
        with suppress(InputError):  # a run can be read without its sweep
            for study in sweep.record().get("search", {}).get("studies", {}).values():
                found |= {sweep.path / job: study for job in study["jobs"]}
    return {path: found[place] for place, path in places.items() if place in found}


def unique_names(labels: Iterable[str]) -> list[str]:
    """Folder names for these labels that differ even where case does not count."""
    names: list[str] = []
    seen: Counter[str] = Counter()
    for name in map(safe_name, labels):
        seen[name.lower()] += 1
        names.append(name if seen[name.lower()] == 1 else f"{name}~{seen[name.lower()]}")
    return names


def _not_a_run(path: Path) -> InputError:
    if not path.exists():
        return InputError(f"{path} does not exist. Give the folder of a run or a sweep.")
    return InputError(f"{path} is not a run or a sweep: it has no run.json or sweep.json.")


def open_folder(path: Path) -> RunFolder | SweepFolder:
    for folder in (SweepFolder(path), RunFolder(path)):
        if folder.exists():
            folder.record()
            return folder
    raise _not_a_run(path)


def _runs_under(path: Path, depth: int = 3) -> list[RunFolder]:
    if (sweep := SweepFolder(path)).exists():
        return sweep.runs()
    if (run := RunFolder(path)).exists():
        return [run]
    below = sorted(p for p in path.iterdir() if p.is_dir()) if depth and path.is_dir() else []
    return [run for folder in below for run in _runs_under(folder, depth - 1)]


def find_runs(paths: Iterable[Path]) -> dict[str, RunFolder]:
    """The runs in run folders, sweeps and folders of either, by the shortest distinct names."""
    runs: dict[Path, RunFolder] = {}
    for path in paths:
        if not (found := _runs_under(path)):
            raise _not_a_run(path)
        runs |= {run.path.resolve(): run for run in found}
    if len({path.name for path in runs}) == len(runs):
        return {path.name: run for path, run in runs.items()}
    common = os.path.commonpath([path.parent for path in runs])
    return {path.relative_to(common).as_posix(): run for path, run in runs.items()}


def open_run(path: Path) -> RunFolder:
    if isinstance(folder := open_folder(path), SweepFolder):
        raise InputError(f"{path} is a sweep. Choose one run, such as '{folder.runs()[0].path}'.")
    return folder
