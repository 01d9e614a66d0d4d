"""Taking a search from round to round. All that it knows is on disk, so a kill loses nothing.

The trials are a sweep of their own under ``trials/``, which any launcher can run.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from riskrun import files
from riskrun.errors import RunFailed, listing
from riskrun.jobs.search.outcomes import (
    Outcome,
    Trial,
    best_of,
    edge_warnings,
    read_outcome,
    trials_table,
)
from riskrun.jobs.search.proposals import propose
from riskrun.jobs.search.space import Values, with_values
from riskrun.jobs.search.studies import Search
from riskrun.runs import RunFolder, SweepFolder
from riskrun.runs.configuration import RunConfig


def _trial_config(job: Mapping[str, Any], values: Values) -> dict[str, Any]:
    """A trial draws nothing, and evaluates little more than it is judged by."""
    own_risks = [spec for spec in job["risks"] if not isinstance(spec, str)]
    lean = {"plots": False, "risks": ["mean", *own_risks]}
    return RunConfig(with_values(job, values) | lean).plain()


class Rounds:
    """The search of ``sweep``, as far as it has come. The caller is the sweep's writer."""

    def __init__(self, sweep: SweepFolder) -> None:
        self.sweep, self.folder = sweep, sweep.trials
        self.search, self._jobs = Search.of(sweep.record()["search"]), sweep.jobs()
        planned = self.folder.record()["trials"] if self.folder.exists() else {}
        self.trials = {name: Trial(**trial) for name, trial in planned.items()}
        self._ended: dict[str, Outcome] = {}

    def outcome(self, name: str) -> Outcome:
        if name in self._ended:
            return self._ended[name]
        found = read_outcome(RunFolder(self.folder.path / name), self.trials[name])
        if found.status in ("done", "pruned"):
            self._ended[name] = found
        return found

    def outcomes(self, label: str) -> list[Outcome]:
        return [self.outcome(name) for name, trial in self.trials.items() if trial.study == label]

    def unfinished(self) -> list[str]:
        """What a resumed search starts with. An earlier round's failures have been built upon."""
        names = []
        for own in map(self.outcomes, self.search.open_studies()):
            is_lost = best_of(own) is None
            latest = [each for each in own if is_lost or each.trial.round == own[-1].trial.round]
            names += [each.name for each in latest if each.name not in self._ended]
        if names:
            self._plan()
        return names

    def advance(self) -> list[str]:
        """Plan every open study's next round. Returns its trials: none if the search is over."""
        self.write_table()
        added = []
        for label, study in self.search.open_studies().items():
            own = self.outcomes(label)
            if cut := [x.name for x in own if x.status not in ("done", "pruned", "failed")]:
                raise RunFailed(
                    f"The search waits for trials that did not end: {listing(cut, 3)}. Continue "
                    f"with: riskrun resume '{self.sweep.path}'"
                )
            seed = self._jobs[study.jobs[0]]["seed"]
            for number, trial in enumerate(propose(self.search, label, own, seed), len(own) + 1):
                added.append(f"{label},trial={number}")
                self.trials[added[-1]] = trial
        if added:
            self._plan()
        return added

    def _plan(self) -> None:
        """Trials follow their study's first job, also in what a resume has changed."""
        configs, data, hashes = {}, {}, self.sweep.data()
        for name, trial in self.trials.items():
            job = self.search.studies[trial.study].jobs[0]
            configs[name], data[name] = _trial_config(self._jobs[job], trial.values), hashes[job]
        trials = {name: asdict(trial) for name, trial in self.trials.items()}
        with self.folder.writing():
            self.folder.plan(configs, self.sweep.record()["launcher"], data, trials=trials)

    def choose(self) -> list[Outcome]:
        """Give each open study's jobs its best trial's values. Returns those trials."""
        chosen = []
        for label, study in self.search.open_studies().items():
            if (best := best_of(own := self.outcomes(label))) is None:
                continue
            study.chosen = best.name
            study.notes = edge_warnings(self.search, self._jobs[study.jobs[0]], best, own)
            for job in study.jobs:
                self._jobs[job] = RunConfig(with_values(self._jobs[job], best.trial.values)).plain()
            chosen.append(best)
        self.write_table()
        launcher = self.sweep.record()["launcher"]
        self.sweep.plan(self._jobs, launcher, self.sweep.data(), search=self.search.plain())
        return chosen

    def write_table(self) -> None:
        if self.trials:
            table = trials_table(self.search, [*map(self.outcome, self.trials)])
            files.write_frame(self.sweep.path / "trials.csv", table)
