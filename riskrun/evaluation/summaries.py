"""Many runs read together, and sorted into the settings that ``report`` and ``assess`` compare.

``read_summaries`` loads each run's configuration, metrics and losses. Three steps then decide what
is compared with what:

1. ``tune_runs`` keeps the values of some keys that did best on the validation split.
2. ``pool_folds`` replaces the folds of a cross-validation with one run that has all their losses.
3. ``by_setting`` groups the runs that differ only in their seed. Each group is a *setting*.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from riskrun.data.examples import ModelLosses, fingerprint
from riskrun.errors import InputError, listing, suggest
from riskrun.evaluation.labels import DATA_KEYS, assignments, grouped, setting_labels, varied_keys
from riskrun.evaluation.loss_table import are_disjoint, pool_columns, pooled_warnings, share_groups
from riskrun.models.pipeline import Calibration
from riskrun.progress import log
from riskrun.risks import Risk
from riskrun.risks.catalog import built_in
from riskrun.runs.configuration import (
    INCIDENTAL,
    PARENT_KEYS,
    own_objective_keys,
    parent_method,
    used_settings,
    without_seed,
)
from riskrun.runs.parts import make_risk, own_risks_of
from riskrun.runs.run import Run
from riskrun.runs.sweep import studies_of, unique_names
from riskrun.runs.targets import add_import_paths
from riskrun.training.learnt import Learnt
from riskrun.training.metrics import WORST_GROUP, as_cost
from riskrun.training.settings import full_key

FOLD, FOLDS = "dataset.fold", "dataset.folds"
#: The most tuned values that a note lists, and the most that it reports as at the edge of a grid.
MAX_CHOICES, MAX_EDGES = 12, 4
#: The most calibrations of calibrations that are followed back to the trained run.
MAX_CALIBRATIONS = 10
WIDEN = "Values beyond the edge may do better."


@dataclass
class RunSummary:
    """A run's results in memory. Whatever the run has not written yet is empty."""

    name: str
    #: As ``Run.status`` gives it, or "unreadable".
    status: str
    error: str = ""
    #: Where it was read from. Pooled folds have no one folder.
    folder: Run | None = None
    #: What its method is called: the key ``name``, or a calibration's description. Often empty.
    method: str = ""
    objective: str = ""
    loss: str = ""
    #: The loss's natural upper bound, without clipping, if one is known.
    loss_bound: float | None = None
    best_epoch: int | None = None
    #: The configuration by dotted keys, without those that have no effect on this run.
    settings: dict[str, Any] = field(default_factory=dict)
    #: metrics.csv, and the constant prediction's baseline.csv.
    metrics: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["epoch", "split"]))
    baseline: pd.DataFrame | None = None
    #: The losses on each split, of the "final" model and of any "best" one.
    models: dict[str, dict[str, ModelLosses]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    #: Whether each loss on ``train`` comes from a model that was fitted without that example.
    out_of_fold: bool = False
    #: The size of the samples that ``metrics`` is for before the last epoch, if any were drawn.
    eval_size: int | None = None
    data_hash: str | None = None
    #: The keys whose values were chosen on ``val``, by ``tune`` or by a search.
    tuned_keys: Sequence[str] = ()
    #: The sweep that searched those keys, and its warnings of values at the edge of a range.
    search_folder: Path | None = None
    search_warnings: Sequence[str] = ()
    #: The user's own risks by name: those of all the runs that were read with this one.
    own_risks: Mapping[str, Risk] = field(default_factory=dict)

    def risk(self, name: str) -> Risk | None:
        """The risk of this name. None for an accuracy, or a user's risk whose code is gone."""
        return self.own_risks.get(name) or built_in(name)

    @property
    def is_named(self) -> bool:
        """Whether ``method`` is the user's own text."""
        return bool(self.settings.get("name"))

    @property
    def evaluated(self) -> list[str]:
        """The risks and accuracies in ``metrics``, which follow epoch, split and objective."""
        return list(self.metrics.columns[3:])

    def losses(self, selected: bool = False) -> dict[str, ModelLosses]:
        """By split: the final model's losses, or the ``selected`` model's if there is one."""
        return self.models.get("best" if selected and "best" in self.models else "final", {})

    def results(
        self, split: str, wanted: Sequence[str] = (), selected: bool = False
    ) -> dict[str, Any]:
        """That model's row of ``metrics``, plus the ``wanted`` risks that its losses can give."""
        rows = self.metrics[self.metrics["split"] == split]
        if selected and self.best_epoch is not None:
            rows = rows[rows["epoch"] == self.best_epoch]
        row = rows.iloc[-1].to_dict() if len(rows) else {}
        missing = [name for name in wanted if name not in row]
        return row | self._compute(missing, self.losses(selected).get(split))

    def _compute(self, names: Sequence[str], column: ModelLosses | None) -> dict[str, float]:
        """The named risks of these losses, but for unknown ones and those that lack groups."""
        if column is None:
            return {}
        values = {}
        for name in names:
            if name == WORST_GROUP:
                if (worst := column.worst_group_accuracy()) is not None:
                    values[name] = worst
            elif (risk := self.risk(name)) is not None:
                with suppress(InputError):  # a risk of groups, on examples that have none
                    values[name] = float(risk(column.sample()))
        return values


class RunSelection(NamedTuple):
    """The runs to compare, and sentences that say how they were chosen."""

    runs: list[RunSummary]
    notes: list[str]


# Reading


def read_summaries(runs: Mapping[str, Run]) -> list[RunSummary]:
    """Read every run, by its name. A damaged one gets a warning, unless all are damaged."""
    summaries, searches = [], studies_of(runs.values())
    for name, run in runs.items():
        try:
            summary = _read(name, run)
        except InputError as error:
            summary = RunSummary(name, "unreadable", str(error))
        summary.folder = run
        if search := searches.get(run.path):
            summary.tuned_keys = [full_key(key) for key in search["keys"]]
            summary.search_folder = run.path.resolve().parent
            summary.search_warnings = search["notes"]
        summaries.append(summary)
    errors = [summary.error for summary in summaries if summary.status == "unreadable"]
    if len(errors) == len(summaries):
        raise InputError(errors[0])
    for message in errors:
        log.warning("%s", message)
    _unify_data_paths(summaries)
    for key in PARENT_KEYS:
        _unify_seeds_of_parents(summaries, key)
    _shorten_init_paths(summaries)
    _share_own_risks([summary for summary in summaries if summary.settings])
    models = [by_split for summary in summaries for by_split in summary.models.values()]
    share_groups([column for by_split in models for column in by_split.values()])
    return summaries


def _read(name: str, run: Run) -> RunSummary:
    summary = RunSummary(name, run.status())
    if summary.status == "pending":
        return summary
    record, is_done = run.record(), summary.status == "done"
    summary.error, summary.best_epoch = record.get("error") or "", record.get("best_epoch")
    summary.objective, summary.loss = record.get("objective", ""), record.get("loss", "")
    # A finished run must have every file. Reading a missing one raises the error that says so.
    if is_done or run.has_config():
        config = run.config()
        summary.settings, summary.method = used_settings(config), config.get("name") or ""
        with suppress(InputError, KeyError):  # the calibrated run may be gone
            _adopt_training(summary, config)
        summary.own_risks = _own_risks(config)
        summary.loss_bound = None if config.get("clip") else record.get("loss_bound")
    if run.has_dataset():
        summary.data_hash = fingerprint(run.dataset().splits)
    if is_done or run.has_metrics():
        summary.metrics = run.metrics()
    if is_done:
        summary.models["final"], summary.baseline = run.losses("final"), run.baseline()
        if summary.best_epoch is not None:
            summary.models["best"] = run.losses("best")
        summary.warnings = record.get("warnings") or []
        summary.out_of_fold = bool(record.get("out_of_fold"))
        summary.eval_size = record.get("eval_size")
    return summary


def _adopt_training(summary: RunSummary, config: Mapping[str, Any]) -> None:
    """Give a calibration the name, seed and settings of the run that it calibrated.

    Calibrations of a method's seeds are then the seeds of another method.
    """
    parent = None
    for _ in range(MAX_CALIBRATIONS):
        if config["model"].get("kind") == Calibration.kind:
            config = (parent := Run.open(config["init"])).config()
    if parent is None:
        return
    own, trained, objective = summary.settings, used_settings(config), parent.record()["objective"]
    purpose = "" if summary.objective == objective else f" for {summary.objective}"
    summary.method = summary.method or f"{trained.get('name') or objective}, calibrated{purpose}"
    parts = ("dataset", "model", "objective", "loss")
    summary.settings = {key: x for key, x in own.items() if key.partition(".")[0] in parts}
    for key, value in trained.items():
        if (part := key.partition(".")[0]) not in parts:
            summary.settings[key] = value
        elif part == "loss" and own.get(key) != value:
            summary.settings[f"init.{key}"] = value
    summary.settings["init.objective"] = objective
    summary.settings["name"] = summary.method if own.get("name") or trained.get("name") else None


def _own_risks(config: Mapping[str, Any]) -> dict[str, Risk]:
    """Those of a run's own risks whose code can still be imported.

    One with trained parameters is left out, as it can judge only its own run's model.
    """
    found = {}
    for _, spec in own_risks_of(config):
        add_import_paths(config.get("import_paths", []))
        with suppress(InputError):
            if not Learnt(objective=(risk := make_risk(spec, "risks"))):
                found[risk.name] = risk
    return found


def _unify_data_paths(runs: Sequence[RunSummary]) -> None:
    """Give runs on the same examples one path, so that moved data is not another setting."""
    for key in DATA_KEYS:
        paths: dict[str, Any] = {}
        for run in runs:
            if run.data_hash is not None and run.settings.get(key):
                run.settings[key] = paths.setdefault(run.data_hash, run.settings[key])


def _unify_seeds_of_parents(runs: Sequence[RunSummary], key: str) -> None:
    """Give one ``key`` to runs that each start from their own seed of one method."""
    families: dict[str, list[RunSummary]] = {}
    for run in runs:
        if run.settings.get(key):
            families.setdefault(parent_method(run.settings[key]), []).append(run)
    for family in families.values():
        pairs = {(run.settings["seed"], run.settings[key]) for run in family}
        paths = {path for _, path in pairs}
        if len(paths) > 1 and len(pairs) == len(dict(pairs)):
            shared = without_seed(min(paths))
            for run in family:
                run.settings[key] = f"{shared} and others" if shared in paths else shared


def _share_own_risks(runs: Sequence[RunSummary]) -> None:
    """Let each run be judged by the others' own risks, and tell apart objectives of one name."""
    shared: dict[str, Risk] = {}
    names = [run.objective for run in runs]
    for run, varied in zip(
        runs, own_objective_keys(names, [run.settings for run in runs]), strict=True
    ):
        renamed = {run.objective: f"{run.objective}({varied})"} if varied else {}
        run.objective = renamed.get(run.objective, run.objective)
        run.metrics = run.metrics.rename(columns=renamed)
        run.baseline = None if run.baseline is None else run.baseline.rename(columns=renamed)
        shared |= {renamed.get(name, name): risk for name, risk in run.own_risks.items()}
        run.own_risks = shared


def _shorten_init_paths(runs: Sequence[RunSummary]) -> None:
    """Replace each ``init`` with its folder's name, if the names still tell them apart."""
    children = [run for run in runs if run.settings.get("init")]
    names = {run.settings["init"]: Path(run.settings["init"]).name for run in children}
    if len(set(names.values())) == len(names):
        for run in children:
            run.settings["init"] = names[run.settings["init"]]


# Settings and seeds


def by_setting(
    runs: Sequence[RunSummary], ignored: Sequence[str] = ()
) -> dict[str, list[RunSummary]]:
    """The finished runs by label, in groups that differ only in the seed and ``ignored`` keys."""
    done = [run for run in runs if run.status == "done"]
    return grouped(setting_labels(done, ignored), done)


def by_seed(runs: Sequence[RunSummary]) -> dict[Any, RunSummary]:
    """One setting's runs by their seeds. Two with the same seed are duplicates, and count once."""
    return {run.settings.get("seed"): run for run in runs}


# Tuning


def tune_runs(
    runs: Sequence[RunSummary], keys: Sequence[str], selected: bool = True
) -> RunSelection:
    """Keep the values of ``keys`` with the lowest risk on ``val``, averaged over the seeds.

    They are chosen separately for each combination of the other settings. Values with fewer
    finished seeds than others are passed over, since their missing runs may have diverged.
    ``selected`` judges a run at its selected epoch, if it has one.
    """
    done = [run for run in runs if run.status == "done"]
    varied = [key for key in varied_keys(runs) if key != "seed"]
    _check_tunable(done, keys, varied)
    tuned = [key for key in varied if key in keys]
    kept, choices, edges, methods = [], [], [], by_setting(done, ignored=tuned)
    for label, members in methods.items():
        criterion, options = _criterion(members, keys), dict[str, list[RunSummary]]()
        for run in members:
            options.setdefault(", ".join(assignments(run, tuned)), []).append(run)
        ranks = {
            name: (-len(own), _cost(own, criterion, selected)) for name, own in options.items()
        }
        best = min(ranks, key=ranks.__getitem__)
        kept += [replace(run, tuned_keys=[*run.tuned_keys, *tuned]) for run in options[best]]
        edges += _values_at_edges(options[best][0], members, tuned, label)
        if best:
            risk = members[0].objective if criterion == "objective" else criterion
            whose = f" for {label}" if len(methods) > 1 else ""
            choices.append(best + whose + ("" if whose and risk == label else f", by {risk}"))
    listed = "; ".join(choices[:MAX_CHOICES]) + ("; …" if choices[MAX_CHOICES:] else "")
    return RunSelection(kept, [f"Chosen on val: {listed}.", *_edge_warning(edges)])


def _check_tunable(done: Sequence[RunSummary], keys: Sequence[str], varied: list[str]) -> None:
    for key in keys:
        if key not in varied:
            advice = suggest(key, varied) if varied else "They differ in no setting."
            raise InputError(
                f"tune={key}: these runs have no such setting to choose, beside their objective "
                f"and their seed. {advice}"
            )
    for run in done:
        if "val" not in run.losses():
            raise InputError(
                f"tune chooses on the val split, and {run.name} has none. Train with "
                "dataset.val_fraction=0.2."
            )


def _criterion(runs: Sequence[RunSummary], keys: Sequence[str]) -> str:
    """The column of ``metrics`` to choose by: the runs' common ``select``, or their objective."""
    if len({(run.loss, run.losses()["val"].examples.identity) for run in runs}) > 1:
        raise InputError(
            f"tune={listing(keys)} changes the loss or the val examples, so the runs' risks are "
            "not comparable. Tune other settings."
        )
    select = runs[0].settings.get("select", "")
    is_shared = all(run.settings.get("select") == select and select in run.metrics for run in runs)
    return select if is_shared else "objective"


def _cost(runs: Sequence[RunSummary], criterion: str, selected: bool) -> float:
    """The runs' mean ``criterion`` on ``val``, signed so that lower is better. NaN is worst."""
    mean = np.mean([run.results("val", selected=selected)[criterion] for run in runs])
    return float(np.nan_to_num(as_cost(criterion, float(mean)), nan=np.inf))


def _values_at_edges(
    best: RunSummary, runs: Sequence[RunSummary], keys: Sequence[str], label: str
) -> list[str]:
    """A sentence for each chosen number that is the least or the greatest of three or more.

    A value of 0 gets none, since nothing lies below it.
    """
    sentences = []
    for key in keys:
        values: list[Any] = [run.settings.get(key) for run in runs]
        grid = sorted({value for value in values if type(value) in (int, float)})
        if len(grid) > 2 and (value := best.settings.get(key)) and value in (grid[0], grid[-1]):
            side = "lower" if value == grid[0] else "upper"
            sentences.append(f"For {label}, {key}={value} lies at the {side} edge of its grid.")
    return sentences


def _edge_warning(edges: Sequence[str]) -> list[str]:
    more = f" So do {len(edges) - MAX_EDGES} more." if edges[MAX_EDGES:] else ""
    return [f"Warning: {' '.join(edges[:MAX_EDGES])}{more} {WIDEN}"] if edges else []


def search_notes(runs: Sequence[RunSummary]) -> list[str]:
    """Sentences on the settings that a search chose, if it chose any."""
    searched = [run for run in runs if run.search_folder and run.status == "done"]
    if not (keys := dict.fromkeys(key for run in searched for key in run.tuned_keys)):
        return []
    edges = dict.fromkeys(edge for run in searched for edge in run.search_warnings)
    return [f"A search chose {listing(keys)} on val; see trials.csv.", *_edge_warning([*edges])]


# Cross-validation


@dataclass
class PooledFolds(RunSummary):
    """One setting's ``folds`` as one run, whose ``test`` split is all of theirs together.

    Its ``metrics`` are the means of the folds', and serve only for learning curves.
    """

    folds: list[RunSummary] = field(default_factory=list)

    def results(
        self, split: str, wanted: Sequence[str] = (), selected: bool = False
    ) -> dict[str, Any]:
        """On ``test``, the risks of the pooled losses. Elsewhere, the means over the folds."""
        if split != "test":  # these examples recur in several folds, and cannot be pooled
            rows = pd.DataFrame([fold.results(split, wanted, selected) for fold in self.folds])
            means = rows.mean(numeric_only=True, skipna=False).to_dict()
            return means | {"split": split} if means else {}
        column = self.losses(selected)[split]
        names = [*dict.fromkeys([*wanted, self.objective])]
        row = {"split": split, **self._compute(names, column)}
        if self.objective in row:
            row["objective"] = row[self.objective]
        if column.accuracy is not None:
            row["accuracy"] = column.accuracy
        return row


def pool_folds(runs: Sequence[RunSummary]) -> RunSelection:
    """``runs``, with one ``PooledFolds`` in place of each complete set of folds."""
    complete, incomplete = [], []
    for folds in _sets_of_folds(runs):
        if not are_disjoint([run.losses()["test"] for run in folds]):
            continue  # a user's own dataset has keys of these names, which mean something else
        if len(folds) == folds[0].settings[FOLDS]:
            complete.append(folds)
        elif len(runs) > 1:
            incomplete.append(folds)

    has_several_searches = len({folds[0].search_folder for folds in complete}) > 1
    pool_of: dict[str, RunSummary] = {}
    for folds, name in zip(complete, unique_names(map(_common_name, complete)), strict=True):
        search = folds[0].search_folder if has_several_searches else None
        pool = _pool(folds, name, "chosen by fold" + (f" in {search.name}" if search else ""))
        pool_of |= {run.name: pool for run in folds}
    replaced = [pool_of.get(run.name, run) for run in runs]

    notes = []
    if counts := sorted({len(folds) for folds in complete}):
        notes.append(
            f"The test losses of {' or '.join(map(str, counts))} folds are pooled, each from the "
            "model that did not see its row. The figures describe a method and not one model, and "
            "all intervals are approximate."
        )
    if incomplete:
        names = listing(map(_common_name, incomplete), 4)
        notes.append(f"Not pooled, because some folds are missing or not done: {names}.")
    return RunSelection(list({id(run): run for run in replaced}.values()), notes)


def _sets_of_folds(runs: Sequence[RunSummary]) -> list[list[RunSummary]]:
    """For each setting and seed, the finished runs that are its folds, in their order."""
    sets: dict[str, dict[int, RunSummary]] = {}
    for run in runs:
        is_fold = run.settings.get(FOLDS) and isinstance(run.settings.get(FOLD), int)
        if is_fold and "test" in run.losses():
            free = {FOLD, *INCIDENTAL, *run.tuned_keys}  # each fold is tuned on its own
            shared = sorted((key, repr(x)) for key, x in run.settings.items() if key not in free)
            sets.setdefault(repr([shared, run.search_folder]), {})[run.settings[FOLD]] = run
    return [[folds[number] for number in sorted(folds)] for folds in sets.values()]


def _common_name(folds: Sequence[RunSummary]) -> str:
    """The comma-separated parts that all the folds' names have, or else their objective."""
    names = [re.sub(r"~\d+$", "", run.name).split(",") for run in folds]
    shared = [part for part in names[0] if all(part in name for name in names)]
    return ",".join(shared) or folds[0].objective


def _pool(folds: list[RunSummary], name: str, by_fold: str) -> PooledFolds:
    """``by_fold`` is the text to show for a tuned value that differs between the folds."""
    first = folds[0]
    settings = {key: value for key, value in first.settings.items() if key != FOLD}
    for key in first.tuned_keys:
        if len({run.settings.get(key) for run in folds}) > 1:
            settings[key] = by_fold
    objective = first.objective
    if any(run.objective != objective for run in folds):
        objective = f"{first.settings.get('objective')}, {by_fold}"
    metrics = pd.concat([run.metrics for run in folds])
    return PooledFolds(
        name,
        "done",
        method=first.method,
        objective=objective,
        loss=first.loss,
        loss_bound=first.loss_bound,
        best_epoch=first.best_epoch,
        settings=settings,
        metrics=metrics.groupby(["epoch", "split"], as_index=False, sort=False).mean(),
        baseline=_pooled_baseline(folds),
        models={
            which: {"test": pool_columns([run.models[which]["test"] for run in folds])}
            for which in first.models
        },
        warnings=pooled_warnings([run.warnings for run in folds]),
        out_of_fold=first.out_of_fold,
        eval_size=first.eval_size,
        tuned_keys=first.tuned_keys,
        own_risks=first.own_risks,
        folds=folds,
    )


def _pooled_baseline(folds: Sequence[RunSummary]) -> pd.DataFrame | None:
    """The constant predictions' losses are not saved, so only their averages can be pooled."""
    baselines = [run.baseline for run in folds if run.baseline is not None]
    if len(baselines) < len(folds):
        return None
    all_rows, pooled = pd.concat(baselines), []
    for split in ("train", "test"):
        rows = all_rows[all_rows["split"] == split]
        examples = [run.losses()[split].examples for run in folds]
        sizes = [len(own.ids) if own.weights is None else own.weights.sum() for own in examples]
        averaged = [key for key in ("accuracy", "mean") if key in rows]
        pooled.append({"split": split} | {k: np.average(rows[k], weights=sizes) for k in averaged})
    return pd.DataFrame(pooled)
