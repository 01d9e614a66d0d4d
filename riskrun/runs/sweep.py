"""A sweep's folder, and finding the runs under any folder."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from riskrun import files
from riskrun.errors import InputError
from riskrun.runs.folder import DRAFT, Folder, not_a_run, safe_name
from riskrun.runs.migration import FORMAT_VERSION
from riskrun.runs.moved import relocated
from riskrun.runs.run import Run
from riskrun.training.caches import SharedFolder


class SweepFolder(Folder):
    """A folder with a run's folder for each job, and ``sweep.json``, whose entries are:

    - ``jobs``: each job's configuration, so that even unstarted jobs can be resumed;
    - ``launcher``: how they are run;
    - ``data``: a hash of each job's data;
    - ``relative_paths``: see :mod:`riskrun.runs.moved`;
    - ``search``, if the sweep has one, or ``trials``, if its jobs are a search's trials.
    """

    record_name = "sweep.json"
    required = {"jobs": dict, "launcher": dict}  # noqa: RUF012

    def update(self, **entries: Any) -> None:
        """Write ``sweep.json`` with these entries replaced. The caller must hold the lock."""
        earlier = self.record() if self.exists() else {}
        record = earlier | {"format_version": FORMAT_VERSION} | entries
        record |= self.paths_entry(entries.get("jobs", {}).values())
        files.write_json(self.path / self.record_name, record)

    def data_hashes(self) -> dict[str, str]:
        """The hash of each job's data when the sweep began, for the jobs that have one."""
        return self.record()["data"]

    def jobs(self) -> dict[str, dict[str, Any]]:
        """Each job's configuration, by the name of its folder."""
        record = self.record()
        jobs, paths = record["jobs"], record.get("relative_paths", {})
        if odd := [name for name in jobs if Path(name).name != name or name in ("", "..")]:
            raise InputError(f"{self.path / self.record_name} has a job named {odd[0]!r}.")
        return {name: relocated(job, self.path, lambda: paths) for name, job in jobs.items()}

    def runs(self) -> list[Run]:
        return [Run(self.path / name) for name in self.jobs()]

    def unfinished(self) -> list[str]:
        """The names of the jobs that still have work to do."""
        jobs = self.jobs().items()
        return [name for name, job in jobs if not is_finished(Run(self.path / name), job)]

    def record_failure(self, name: str, message: str) -> None:
        """Mark a job as failed, if its run could not record that. A folder in use is left alone."""
        run = Run(self.path / name)
        with suppress(InputError, OSError), run.writing():
            if not run.exists():
                run.begin(self.jobs()[name])
            if run.record()["status"] != "done":
                run.end("failed", message)

    @property
    def trials(self) -> "SweepFolder":
        """The trials of this sweep's search, as a sweep of their own."""
        return SweepFolder(self.path / "trials")

    def shared(self, key: str) -> SharedFolder:
        """A cache for work that several jobs have in common, which ``key`` identifies."""
        return SharedFolder(self.path / ".shared" / key)

    def drop_shared(self) -> None:
        shutil.rmtree(self.path / ".shared", ignore_errors=True)

    @property
    def launcher_dir(self) -> Path:
        return self.path / "launcher"


def is_finished(run: Run, config: Mapping[str, Any]) -> bool:
    """Whether the run is done, and has had at least the epochs that ``config`` asks for."""
    with suppress(InputError):
        if run.status() == "done":
            run.metrics()  # raises if they are damaged, and resuming then writes them again
            has_no_count = config["epochs"] == "auto" or config["optimizer"] == "exact"
            return has_no_count or run.record()["epochs"] >= config["epochs"]
    return False


def studies_of(runs: Iterable[Run]) -> dict[Path, dict[str, Any]]:
    """The study that chose a run's settings, by the run's path, for those runs that have one."""
    places = {run.path.resolve(): run.path for run in runs}
    found: dict[Path, dict[str, Any]] = {}
    for sweep in filter(SweepFolder.exists, map(SweepFolder, {path.parent for path in places})):
        with suppress(InputError):  # a run can be read without its sweep
            for study in sweep.record().get("search", {}).get("studies", {}).values():
                found |= {sweep.path / job: study for job in study["jobs"]}
    return {path: found[place] for place, path in places.items() if place in found}


def unique_names(labels: Iterable[str]) -> list[str]:
    """Folder names for these labels that are distinct even on a case-insensitive disk."""
    names: list[str] = []
    seen: Counter[str] = Counter()
    for name in map(safe_name, labels):
        seen[name.lower()] += 1
        names.append(name if seen[name.lower()] == 1 else f"{name}~{seen[name.lower()]}")
    return names


def open_folder(path: Path) -> Run | SweepFolder:
    for folder in (SweepFolder(path), Run(path)):
        if folder.exists():
            folder.record()
            return folder
    raise not_a_run(path)


def _runs_under(path: Path, depth: int = 3) -> list[Run]:
    if (sweep := SweepFolder(path)).exists():
        return sweep.runs()
    if (run := Run(path)).exists():
        return [run]
    below = sorted(p for p in path.iterdir() if p.is_dir()) if depth and path.is_dir() else []
    below = [folder for folder in below if not folder.name.startswith(DRAFT)]
    return [run for folder in below for run in _runs_under(folder, depth - 1)]


def find_runs(paths: Iterable[Path]) -> dict[str, Run]:
    """The runs in run folders, sweeps and folders of either, by the shortest distinct names."""
    runs: dict[Path, Run] = {}
    for path in paths:
        if not (found := _runs_under(path)):
            raise not_a_run(path)
        runs |= {run.path.resolve(): run for run in found}
    if len({path.name for path in runs}) == len(runs):
        return {path.name: run for path, run in runs.items()}
    common = os.path.commonpath([path.parent for path in runs])
    return {path.relative_to(common).as_posix(): run for path, run in runs.items()}
