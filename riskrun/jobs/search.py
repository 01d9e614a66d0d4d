"""Hyperparameter search: choosing the ``interval(…)`` keys of a sweep on the val split.

The sweep's jobs that differ only in their seed form a *study*. A study runs *trials*, each a run
with different values, and then its jobs get the best trial's values. Trials come in *rounds*: one
for quasi-random search, and several for TPE, which learns from the earlier ones and prunes poor
trials.

The trials are a sweep of their own under ``trials/``, which any launcher can run. A round follows
from the seed and the earlier rounds alone, and is saved before it starts. So neither the launcher
nor an interruption changes what is chosen.

A *cost* is the metric that trials are judged by, negated if higher is better.
"""

import json
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd

from riskrun import files
from riskrun.data.randomness import derive, generator
from riskrun.errors import InputError, RunFailed, listing, require_extra
from riskrun.evaluation.summaries import WIDEN
from riskrun.jobs.plan import SearchRange, Space, TrainingPlan, check_job_count, name_jobs
from riskrun.jobs.run import Job
from riskrun.progress import log
from riskrun.reports.report import Paragraph, Report
from riskrun.reports.tables import cell_text
from riskrun.runs.configuration import (
    PARENT_KEYS,
    DataCache,
    RunConfig,
    merged,
    parent_method,
    used_settings,
)
from riskrun.runs.folder import safe_name
from riskrun.runs.run import Run
from riskrun.runs.sweep import SweepFolder, unique_names
from riskrun.training.devices import World, local_rank
from riskrun.training.metrics import as_cost
from riskrun.training.ramp import ramps
from riskrun.training.settings import full_key
from riskrun.training.trainer import Callback

#: TPE starts with this share of the trials, and spends the rest in up to this many rounds.
FIRST_ROUND_SHARE, LATER_ROUNDS = 0.3, 8
#: The pruning checks. After this share of its epochs, a trial must be no worse than this quantile
#: of the earlier trials. A high learning rate starts badly and may end well, so the first check is
#: mild.
CHECKS = ((0.25, 0.75), (0.5, 0.5))
#: The fewest earlier trials that a pruning check compares with.
MIN_TRIALS = 4
#: A value lies at the edge of its range if it is within this share of an end.
EDGE = 0.05
#: The keys and parts that cannot be searched, and why.
_UNSEARCHABLE = {
    "seed": "a lucky seed is no setting",
    "loss": "the risks of different losses are not comparable",
    "dataset": "all trials must be judged on the same examples",
}

#: A value for each searched key.
Values = dict[str, float]
#: A cost for each of the pruning ``CHECKS``, or None where there is none.
CheckCosts = Sequence[float | None]


@dataclass
class SearchStudy:
    """Jobs that differ only in their seed. The trials take the first job's seed."""

    #: The jobs' names. Until a trial is chosen, they hold the low ends of the ranges.
    jobs: list[str]
    #: The searched keys that these jobs use.
    keys: list[str]
    #: The first cells of the study's rows in ``trials.csv``: the objective and the swept keys.
    head: dict[str, Any]
    #: The name of the best trial, once all have ended.
    chosen: str | None = None
    #: Warnings about that choice, for the report.
    notes: list[str] = field(default_factory=list)


@dataclass
class SearchPlan:
    """A sweep's search, as ``sweep.json`` records it. ``trials`` is the number for each study."""

    method: str
    trials: int
    space: Space
    studies: dict[str, SearchStudy]

    @classmethod
    def unfinished_in(cls, sweep: SweepFolder) -> Self | None:
        """The sweep's search, if it has one with a study that has not chosen yet."""
        if not (saved := sweep.record().get("search")):
            return None
        space = {key: SearchRange(*fields) for key, fields in saved["space"].items()}
        studies = {name: SearchStudy(**study) for name, study in saved["studies"].items()}
        search = cls(saved["method"], saved["trials"], space, studies)
        return search if search.open_studies() else None

    def open_studies(self) -> dict[str, SearchStudy]:
        return {name: study for name, study in self.studies.items() if study.chosen is None}

    def require_extra(self) -> None:
        if self.method == "tpe":
            require_extra("optuna", "optuna", "search=tpe")


@dataclass
class PlannedTrial:
    """A trial as ``trials/sweep.json`` records it. It is pruned if a cost exceeds its limit."""

    study: str
    round: int
    values: Values
    limits: CheckCosts = ()


@dataclass
class TrialResult:
    """A trial's current state, read from its folder."""

    name: str
    trial: PlannedTrial
    #: The run's status, or ``pruned``.
    status: str
    #: The name of the metric that the trial is judged by, and its cost on val.
    metric: str = ""
    cost: float = math.nan
    last_epoch: int | None = None
    error: str = ""
    check_costs: CheckCosts = ()

    @classmethod
    def read(cls, run: Run, trial: PlannedTrial) -> Self:
        if (status := run.status()) != "done":
            error = run.record().get("error") if run.exists() else None
            return cls(run.name, trial, status, error=error or "")
        record, select = run.record(), run.selects_by()
        costs = _val_costs(run, select)
        checked = _costs_at_checks(costs, record["epochs"])
        if record.get("stopped") == "callback" and _exceeds(checked, trial.limits):
            status = "pruned"
        cost = float(costs.min() if select else costs[-1])
        metric = select or record["objective"]
        return cls(run.name, trial, status, metric, cost, len(costs) - 1, check_costs=checked)

    @property
    def figure(self) -> float:
        """The metric's value: the cost, negated again if higher is better."""
        return as_cost(self.metric, self.cost)

    @property
    def can_be_chosen(self) -> bool:
        return self.status == "done" and not math.isnan(self.cost)


def with_values(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """``config`` with ``values``, whose keys are as a user types them."""
    changed = dict(config)
    for key, value in values.items():
        nested: Any = value
        for name in reversed(full_key(key).split(".")):
            nested = {name: nested}
        changed = merged(changed, nested)
    return changed


def _as_overrides(values: Values) -> str:
    return ", ".join(f"{key}={value:.10g}" for key, value in values.items())


# Planning the studies.


def plan_search(plan: TrainingPlan) -> tuple[SearchPlan, dict[str, RunConfig]]:
    """The search for a plan that has ranges, and the sweep's jobs by name."""
    _check_searchable(plan)
    space = dict(plan.space)
    jobs = _without_searched_parameters(space, plan.make_jobs())
    by_settings: dict[str, list[str]] = {}
    for name, config in jobs.items():
        if _searched_keys(space, config):
            plain = config.plain()
            parents = {key: parent_method(plain[key]) for key in PARENT_KEYS if plain[key]}
            settings = json.dumps(plain | parents | {"seed": 0}, sort_keys=True)
            by_settings.setdefault(settings, []).append(name)
    firsts = [jobs[names[0]] for names in by_settings.values()]
    for key in space:
        if not (users := [config for config in firsts if key in _searched_keys(space, config)]):
            raise InputError(f"No job uses {key}, so there is nothing to search.")
        for config in users:
            space[key] = _checked_range(key, space[key], config)

    names = list(_without_searched_parameters(space, name_jobs(firsts, plan.swept)))
    if "select" not in plan.swept:  # select=objective differs by objective, and adds nothing
        names = unique_names(re.sub(r",select=[^,]*", "", name) for name in names)
    studies = {
        name: SearchStudy(own, _searched_keys(space, first), _head(space, first, plan.swept))
        for name, first, own in zip(names, firsts, by_settings.values(), strict=True)
    }
    search = SearchPlan(plan.search_keys.search, plan.search_keys.trials, space, studies)
    search.require_extra()
    check_job_count(search.trials * len(studies))
    return search, jobs


def _check_searchable(plan: TrainingPlan) -> None:
    judged_by_objective = any(c.get("select") in (None, "auto", "objective") for c in plan.configs)
    for key in plan.space:
        part = full_key(key).partition(".")[0]
        if reason := _UNSEARCHABLE.get(part):
            raise InputError(f"{key} cannot be searched, because {reason}. List its values.")
        if part == "objective" and judged_by_objective:
            raise InputError(
                f"{key} changes the objective, so the trials need another metric to be judged by. "
                "Name it, as in select=cvar_0.1, or list the values."
            )


def _searched_keys(space: Space, config: RunConfig) -> list[str]:
    return [key for key in space if full_key(key) in used_settings(config.plain())]


def _checked_range(key: str, searched: SearchRange, config: RunConfig) -> SearchRange:
    """Check a range's high end, since ``config`` already has the low end.

    A key of integers gets a range of integers.
    """
    RunConfig(with_values(config.plain(), {key: searched.high}))
    low = used_settings(config.plain())[full_key(key)]
    if not isinstance(low[0] if isinstance(low, list) else low, int):
        return searched
    return SearchRange(int(searched.low), int(searched.high), searched.log, integer=True)


def _objective_label(space: Space, config: RunConfig) -> str:
    """The objective's name, or its family's if one of its parameters is searched."""
    if any(full_key(key).startswith("objective.") for key in _searched_keys(space, config)):
        spec = config.parts["objective"]
        return str(spec.get("kind") or spec["_target_"])
    return config.objective.name


def _without_searched_parameters(
    space: Space, jobs: Mapping[str, RunConfig]
) -> dict[str, RunConfig]:
    """Rename the jobs, as from ``cvar_0.1,seed=0`` to ``cvar,seed=0`` if ``alpha`` is searched."""
    names = [
        name.replace(safe_name(config.objective.name), _objective_label(space, config), 1)
        for name, config in jobs.items()
    ]
    return dict(zip(unique_names(names), jobs.values(), strict=True))


def _head(space: Space, config: RunConfig, swept: Sequence[str]) -> dict[str, Any]:
    settings = used_settings(config.plain())
    others = {key: settings.get(full_key(key)) for key in swept if key not in ("seed", "objective")}
    return {"objective": _objective_label(space, config)} | others


# Running the rounds.


def finish_search(
    sweep: SweepFolder, run_trials: Callable[[SweepFolder, dict[str, str]], None]
) -> dict[str, str]:
    """Run the sweep's remaining trials, if any, and give its jobs the chosen values.

    ``run_trials`` gets the trials' folder, and a line to announce each trial, by the trial's name.
    Returns the jobs that got no values, each with the reason.
    """
    world = World.current()
    if (search := world.lead(lambda: SearchPlan.unfinished_in(sweep))) is None:
        return {}
    search.require_extra()
    ranges = ", ".join(f"{key} from {searched}" for key, searched in search.space.items())
    count = len(search.open_studies())
    each = f" for each of {count} settings" if count > 1 else ""
    log.info("Searching %s: %d trials%s.", ranges, search.trials, each)

    rounds = _SearchRounds(sweep, search)
    due = world.lead(lambda: rounds.titles(rounds.resume() or rounds.advance()))
    while due:
        run_trials(sweep.trials, due)
        due = world.lead(lambda: rounds.titles(rounds.advance()))
    return world.lead(rounds.choose)


class _SearchRounds:
    """A search's trials so far. The caller must be the sweep's writer."""

    def __init__(self, sweep: SweepFolder, search: SearchPlan) -> None:
        self.sweep, self.search, self.jobs = sweep, search, sweep.jobs()
        planned = sweep.trials.record()["trials"] if sweep.trials.exists() else {}
        self.trials = {name: PlannedTrial(**trial) for name, trial in planned.items()}
        self._final: dict[str, TrialResult] = {}  # the results that need not be read again

    def result(self, name: str) -> TrialResult:
        if name in self._final:
            return self._final[name]
        result = TrialResult.read(Run(self.sweep.trials.path / name), self.trials[name])
        if result.status in ("done", "pruned"):
            self._final[name] = result
        return result

    def results(self, study: str) -> list[TrialResult]:
        return [self.result(name) for name, trial in self.trials.items() if trial.study == study]

    def titles(self, names: list[str]) -> dict[str, str]:
        return {name: f"Trial {name}: {_as_overrides(self.trials[name].values)}" for name in names}

    def resume(self) -> list[str]:
        """The trials to run again after an interruption: those of the last round that did not end.

        An earlier round's failures stay, since later proposals depend on them, unless no trial of
        the study has succeeded.
        """
        names = []
        for results in map(self.results, self.search.open_studies()):
            if any(result.can_be_chosen for result in results):
                last = results[-1].trial.round
                results = [result for result in results if result.trial.round == last]
            names += [result.name for result in results if result.name not in self._final]
        if names:
            self._save_trials()
        return names

    def advance(self) -> list[str]:
        """Plan every open study's next round. Returns its trials: none if the search is over."""
        self._write_table()
        added = []
        for name, study in self.search.open_studies().items():
            results = self.results(name)
            if pending := [x.name for x in results if x.status not in ("done", "pruned", "failed")]:
                raise RunFailed(
                    f"The search waits for trials that did not end: {listing(pending, 3)}. "
                    f"Continue with: riskrun resume '{self.sweep.path}'"
                )
            proposed = _propose(self.search, name, results, self.jobs[study.jobs[0]]["seed"])
            for number, trial in enumerate(proposed, len(results) + 1):
                added.append(f"{name},trial={number}")
                self.trials[added[-1]] = trial
        if added:
            self._save_trials()
        return added

    def choose(self) -> dict[str, str]:
        """Give each open study's jobs its best trial's values. Ties go to the earliest trial.

        Returns the jobs of the studies whose trials all failed, each with the reason.
        """
        chosen: list[TrialResult] = []
        failed: dict[str, str] = {}
        for name, study in self.search.open_studies().items():
            results = self.results(name)
            if not (candidates := [result for result in results if result.can_be_chosen]):
                reason = f"Every trial failed. The first: {results[0].error}"
                failed |= dict.fromkeys(study.jobs, reason)
                continue
            chosen.append(best := min(candidates, key=lambda result: result.cost))
            study.chosen = best.name
            study.notes = _edge_warnings(self.search.space, self.jobs[study.jobs[0]], best, results)
            for job in study.jobs:
                self.jobs[job] = RunConfig(with_values(self.jobs[job], best.trial.values)).plain()
        self._write_table()
        self.sweep.update(jobs=self.jobs, search=asdict(self.search))
        for best in chosen:
            self._show_choice(best)
        log.info("\nTrials: %s\n", self.sweep.path / "trials.csv")
        return failed

    def _show_choice(self, best: TrialResult) -> None:
        study = best.trial.study
        statuses = [result.status for result in self.results(study)]
        others = "".join(
            f", {statuses.count(s)} {s}" for s in ("pruned", "failed") if s in statuses
        )
        text = (
            f"Chosen for {study}: {_as_overrides(best.trial.values)}, with {best.metric} "
            f"{cell_text(best.figure)} on val ({len(statuses)} trials{others})."
        )
        Report([Paragraph(text)]).show()
        for warning in self.search.studies[study].notes:
            log.warning("%s %s", warning, WIDEN)

    def _save_trials(self) -> None:
        """Rewrite ``trials/sweep.json``, so that the trials get any changes made on resuming."""
        record, configs, hashes = self.sweep.record(), {}, {}
        for name, trial in self.trials.items():
            job = self.search.studies[trial.study].jobs[0]
            configs[name] = _trial_config(self.jobs[job], trial.values)
            hashes[name] = record["data"][job]
        trials = {name: asdict(trial) for name, trial in self.trials.items()}
        with (folder := self.sweep.trials).writing():
            folder.update(launcher=record["launcher"], jobs=configs, data=hashes, trials=trials)

    def _write_table(self) -> None:
        rows = [
            {
                **study.head,
                **{key: result.trial.values.get(key) for key in self.search.space},
                "status": result.status,
                "val": result.figure,
                "chosen": result.name == study.chosen,
                "by": result.metric,
                "last_epoch": result.last_epoch,
                "run": result.name,
                "error": result.error,
            }
            for name, study in self.search.studies.items()
            for result in self.results(name)
        ]
        if rows:
            files.write_frame(self.sweep.path / "trials.csv", pd.DataFrame(rows, dtype=object))


def _edge_warnings(
    space: Space, config: Mapping[str, Any], best: TrialResult, results: Sequence[TrialResult]
) -> list[str]:
    """Warn of each chosen value that is near an end of its range, or is the outermost one tried."""
    found = []
    for key, value in best.trial.values.items():
        tried = [result.trial.values[key] for result in results]
        position = space[key].position(value)
        is_upper = position > 0.5
        is_outermost = len(set(tried)) > 2 and value == (max(tried) if is_upper else min(tried))
        is_at_edge = is_outermost or min(position, 1 - position) <= EDGE
        if is_at_edge and _allows_beyond(config, key, space[key], is_upper):
            found.append(
                f"For {best.trial.study}, {_as_overrides({key: value})} lies at the "
                f"{'upper' if is_upper else 'lower'} edge of its range, {space[key]}."
            )
    return found


def _allows_beyond(config: Mapping[str, Any], key: str, searched: SearchRange, upper: bool) -> bool:
    """Whether ``key`` accepts values beyond the upper or lower end of its range."""
    end = searched.high if upper else searched.low
    step = 1 if searched.integer else 1e-6 * (abs(end) or searched.high - searched.low)
    try:
        RunConfig(with_values(config, {key: end + (step if upper else -step)}))
    except InputError:
        return False
    return True


# Proposing values.


def _propose(
    search: SearchPlan, study: str, results: Sequence[TrialResult], seed: int
) -> list[PlannedTrial]:
    """A study's next round, which is empty once it has had all its trials."""
    space = {key: search.space[key] for key in search.studies[study].keys}
    first = search.trials
    if search.method == "tpe":
        first = min(search.trials, max(MIN_TRIALS, round(FIRST_ROUND_SHARE * search.trials)))
    if not results:
        return [PlannedTrial(study, 0, values) for values in _quasi_random(space, first, seed)]
    if not (left := search.trials - len(results)):
        return []
    count = min(left, math.ceil((search.trials - first) / LATER_ROUNDS))
    number, limits = results[-1].trial.round + 1, _pruning_limits(results)
    return [PlannedTrial(study, number, x, limits) for x in _by_tpe(space, results, count, seed)]


def _quasi_random(space: Space, count: int, seed: int) -> list[Values]:
    """The start of a scrambled Sobol sequence. Every study with these keys gets the same."""
    from scipy.stats import qmc

    sobol = qmc.Sobol(len(space), seed=generator(seed, "search"))
    points = sobol.random_base2(math.ceil(math.log2(count)))[:count].tolist()
    return [
        {key: space[key].at(x) for key, x in zip(space, point, strict=True)} for point in points
    ]


def _by_tpe(space: Space, results: Sequence[TrialResult], count: int, seed: int) -> list[Values]:
    """Propose values by a new Optuna study, which is given all the ``results``.

    It sees only each value's position within its range.
    """
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # some options warn of being experimental
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=0,
                multivariate=True,
                constant_liar=True,
                seed=derive(seed, "search", len(results)) % 2**32,
            )
            study = optuna.create_study(sampler=sampler)
            unit: Any = dict.fromkeys(space, optuna.distributions.FloatDistribution(0, 1))
            study.add_trials([_optuna_trial(space, result, unit) for result in results])
            points = [study.ask(unit).params for _ in range(count)]
    finally:
        optuna.logging.set_verbosity(verbosity)
    return [{key: space[key].at(point[key]) for key in space} for point in points]


def _optuna_trial(space: Space, result: TrialResult, distributions: dict[str, Any]) -> Any:
    """A result as an Optuna trial.

    Optuna ranks pruned trials by how far they got, so a failed trial counts as pruned at the start.
    """
    from optuna.trial import TrialState, create_trial

    positions = {key: space[key].position(value) for key, value in result.trial.values.items()}
    shared: dict[str, Any] = {"params": positions, "distributions": distributions}
    if result.can_be_chosen:
        return create_trial(value=result.cost, **shared)
    checks = sum(cost is not None for cost in result.check_costs)
    reached = {checks: result.cost} if result.status == "pruned" else {}
    return create_trial(state=TrialState.PRUNED, intermediate_values=reached, **shared)


# Running and pruning one trial.


def _trial_config(job: Mapping[str, Any], values: Values) -> dict[str, Any]:
    """A trial's configuration: no plots, and few risks besides the one that it is judged by."""
    own_risks = [spec for spec in job["risks"] if not isinstance(spec, str)]
    lean = {"plots": False, "risks": ["mean", *own_risks]}
    return RunConfig(with_values(job, values) | lean).plain()


def run_trial(config: RunConfig, run: Run, limits: CheckCosts, loaded: DataCache) -> None:
    """Train without the test split, so that it cannot influence the choice."""
    config.settings.torch_device(local_rank())
    job = Job.of(config, loaded, run)
    kept = {name: split for name, split in job.data.splits.items() if name != "test"}
    job.data = replace(job.data, splits=kept)
    # Halfway through a ramp, the risk says little about where a trial will end.
    if any(x is not None for x in limits) and not ramps(config.objective, config.settings.ramp):
        job.extra_callbacks = [_pruner(run, limits)]
    job.run(run.path, resume=True)


def _pruner(run: Run, limits: CheckCosts) -> Callback:
    """A callback that stops a poor trial. It reads the folder, so it works after a resume too."""
    epochs = cache(lambda: run.record()["epochs"])

    def prune(rows: pd.DataFrame) -> bool:
        if rows["epoch"].iloc[0] not in _check_epochs(epochs()):
            return False
        return _exceeds(_costs_at_checks(_val_costs(run, run.selects_by()), epochs()), limits)

    return prune


def _val_costs(run: Run, select: str | None) -> np.ndarray:
    """The cost on val at each epoch so far, from epoch 0."""
    metrics, name = run.metrics(), select or "objective"
    return as_cost(name, 1) * metrics.loc[metrics["split"] == "val", name].to_numpy()


def _check_epochs(epochs: int) -> list[int]:
    return [math.ceil(share * epochs) for share, _ in CHECKS]


def _costs_at_checks(costs: np.ndarray, epochs: int) -> CheckCosts:
    """The least cost up to each check that the trial has reached, of ``epochs`` planned."""
    return [
        float(costs[1 : epoch + 1].min()) if 0 < epoch < min(len(costs), epochs) else None
        for epoch in _check_epochs(epochs)
    ]


def _pruning_limits(earlier: Sequence[TrialResult]) -> CheckCosts:
    """Each check's quantile of the costs that the earlier trials had there."""
    reached = [result.check_costs for result in earlier if result.check_costs]
    limits: list[float | None] = []
    for check, (_, quantile) in enumerate(CHECKS):
        costs = [cost for own in reached if (cost := own[check]) is not None]
        limits.append(float(np.quantile(costs, quantile)) if len(costs) >= MIN_TRIALS else None)
    return limits


def _exceeds(costs: CheckCosts, limits: CheckCosts) -> bool:
    pairs = zip(costs, limits, strict=False)
    return any(cost is not None and limit is not None and cost > limit for cost, limit in pairs)
