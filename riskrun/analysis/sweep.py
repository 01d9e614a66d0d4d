"""A sweep's settings compared: the numbers behind ``riskrun report``.

``SweepAnalysis`` groups the runs into settings and picks the risks to compare them in.
``SettingVerdicts`` has their intervals and says which are best. The rest builds the report's CSV
files, among them the trade-off between the mean and the tail.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from riskrun import risks
from riskrun.analysis.comparisons import BETTER
from riskrun.analysis.keys import IntervalKeys
from riskrun.analysis.methods import MethodRisks, compare_settings
from riskrun.bounds.approximate import MIN_EXAMPLES
from riskrun.data.examples import ModelLosses
from riskrun.errors import InputError, listing
from riskrun.evaluation.labels import varied_keys
from riskrun.evaluation.loss_table import MAX_MODELS, LossTable, same_groups
from riskrun.evaluation.run_losses import known_groups
from riskrun.evaluation.summaries import PooledFolds, RunSummary, by_seed, by_setting
from riskrun.risks import Combination, CVaR
from riskrun.risks.base import shortest
from riskrun.risks.catalog import built_in, has_defaults
from riskrun.runs.lineage import candidates_on
from riskrun.runs.run import Run
from riskrun.training.metrics import ACCURACIES, WORST_GROUP, as_cost

MEAN, TAIL = "mean", "cvar_0.05"
#: The most objectives, apart from the mean, that each get a column in the main tables.
MAX_OBJECTIVES = 3
#: The largest share of the examples that counts as a tail.
WIDEST_TAIL = 0.25
#: The keys that may vary along a trade-off curve, as may any that were tuned for each point.
_VARY_ALONG_CURVES = ("lr", "name", "select", "ramp")
#: A report has dozens of comparisons. Those that ``assess`` also makes use its default keys, so
#: that the two agree. The others use these keys, with fewer resamples.
QUICK = IntervalKeys(resamples=200)

#: Each setting's runs, by its label.
Settings = Mapping[str, Sequence[RunSummary]]
#: Each setting's losses on one split, by its label and then by seed.
SeedLosses = dict[str, dict[Any, ModelLosses]]


class SweepAnalysis:
    """The finished ``runs``, of which there is at least one, compared by setting.

    ``named`` has the risks that the user asked the report for, if any. ``folders`` are those of
    all the runs that were read, including any that tuning has dropped.
    """

    def __init__(
        self, runs: Sequence[RunSummary], named: Sequence[str] | None, folders: Sequence[Run]
    ) -> None:
        #: Each setting's runs, one for each seed.
        self.settings = {label: [*by_seed(own).values()] for label, own in by_setting(runs).items()}
        self.runs = [run for own in self.settings.values() for run in own]
        counted = {run.name for run in self.runs}
        #: The runs that are left out, since another has the same setting and seed.
        self.duplicates = [x.name for x in runs if x.status == "done" and x.name not in counted]
        self.objectives = _objectives(self.runs)
        present = {split for run in self.runs for split in run.metrics["split"].unique()}
        self.splits = [split for split in ("test", "val", "train") if split in present]
        #: The split that the settings are compared on: a held-out one, if any run has one.
        self.split = self.splits[0]
        losses = {run.loss for run in self.runs}
        #: The name of the runs' loss, or an empty string if they differ in it.
        self.loss = losses.pop() if len(losses) == 1 else ""
        #: Every risk and accuracy that some run evaluated.
        self.evaluated = list(dict.fromkeys(name for run in self.runs for name in run.evaluated))
        self.named = None if named is None else [self._canonical(name) for name in named]
        self.folders = folders

    def _canonical(self, name: str) -> str:
        """The usual spelling of a risk that the user named, if these runs can give it."""
        if name in self.evaluated or name in self.runs[0].own_risks:
            return name
        if (risk := built_in(name)) is None:
            raise InputError(
                f"risks has {name!r}, which is neither listed by `riskrun risks` nor among those "
                f"that these runs evaluated: {listing(self.evaluated, 8)}."
            )
        if not any(risk.name in run.results(self.split, [risk.name]) for run in self.runs):
            raise InputError(f"risks has {risk.name}, which needs runs with dataset.group.")
        return risk.name

    @property
    def is_binary(self) -> bool:
        return self.loss == "zero_one"

    @property
    def has_selected_models(self) -> bool:
        return any(run.best_epoch is not None for run in self.runs)

    @property
    def has_several_seeds(self) -> bool:
        return any(len(runs) > 1 for runs in self.settings.values())

    @cached_property
    def _requested(self) -> list[str]:
        """The risks that the user named: to the report, or else when training the runs."""
        if self.named is not None:
            return self.named
        lists = [[*map(str, run.settings.get("risks") or [])] for run in self.runs]
        names = dict.fromkeys(name for own in lists if not has_defaults(own) for name in own)
        return [name for name in names if name in self.evaluated]

    @cached_property
    def tail(self) -> str:
        """The risk to plot against the mean: a requested one, an objective, or else the default."""
        if named := [name for name in self.named or () if name not in (MEAN, *ACCURACIES)]:
            return named[0]
        for run in self.runs:  # a search over the objective's parameters aimed at ``select``
            is_searched = any(key.startswith("objective.") for key in run.tuned_keys)
            if is_searched and run.settings["select"] not in (MEAN, *ACCURACIES):
                return run.settings["select"]
        trained = [risk for name in self.objectives if (risk := built_in(name)) is not None]
        if any(risk.needs_groups for risk in trained):
            return "group_max"
        alphas = sorted(risk.alpha for risk in trained if type(risk) is CVaR and risk.alpha < 1)
        if not alphas:
            return next((name for name in self._requested if name.startswith("cvar_0")), TAIL)
        # The narrowest tail that still holds enough examples for an interval.
        tails = [alpha for alpha in alphas if alpha <= WIDEST_TAIL] or alphas[:1]
        columns = [run.losses().get(self.split) for run in self.runs]
        size = min(0 if column is None else len(column.losses) for column in columns)
        return CVaR(next((a for a in tails if a * size >= MIN_EXAMPLES), tails[-1])).name

    @property
    def other_objectives(self) -> list[str]:
        """The objectives apart from the mean."""
        return [name for name in self.objectives if name not in (MEAN, "cvar_1")]

    @cached_property
    def risks(self) -> list[str]:
        """The risks of the main tables."""
        if self.named is not None:
            return [name for name in dict.fromkeys(self.named) if name not in ACCURACIES]
        tail = [] if self.is_binary else [self.tail]
        objectives = self.other_objectives if len(self.other_objectives) <= MAX_OBJECTIVES else []
        return list(dict.fromkeys([MEAN, *tail, *objectives, *self._requested]))

    @cached_property
    def verdicts(self) -> "SettingVerdicts":
        """The verdicts on ``split``. They use a run's selected model if it has one."""
        return SettingVerdicts(self, self.split, selected=True)


def _objectives(runs: Sequence[RunSummary]) -> list[str]:
    return list(dict.fromkeys(run.objective for run in runs if run.objective))


def _cohort(run: RunSummary, split: str) -> str:
    """A key that is equal for runs whose values can be compared: same examples, same loss."""
    column = run.losses().get(split)
    loss_settings = [value for key, value in run.settings.items() if key.startswith("loss.")]
    if run.settings.get("loss") in ("auto", "cross_entropy"):  # their keys change only the training
        loss_settings = []
    return f"{'' if column is None else column.examples.identity} {run.loss} {loss_settings}"


class SettingVerdicts:
    """A sweep's settings compared on one split, by their ``selected`` or their final models."""

    def __init__(self, sweep: SweepAnalysis, split: str, selected: bool) -> None:
        self.split, self.selected, self._sweep = split, selected, sweep
        self._is_main = selected and split == sweep.split
        self._losses: SeedLosses = {}
        for label, runs in sweep.settings.items():
            for seed, run in by_seed(runs).items():
                if (column := run.losses(selected).get(split)) is not None:
                    # Models are paired only if their ``identity`` is equal, so it must include the
                    # loss too.
                    examples = replace(column.examples, identity=_cohort(run, split))
                    self._losses.setdefault(label, {})[seed] = replace(column, examples=examples)
        self._columns = [column for own in self._losses.values() for column in own.values()]
        self._has_groups = same_groups(self._columns)

    @cached_property
    def intervals(self) -> MethodRisks | None:
        """Each setting's interval and each pair's verdict.

        None on the training split, and for more settings than an assessment takes.
        """
        names = dict.fromkeys([*self._sweep.risks, MEAN, self._sweep.tail])
        found = {name: self._sweep.runs[0].risk(name) for name in names}
        known = [risk for name, risk in found.items() if risk is not None and risk.name == name]
        chosen = [risk for risk in known if not risk.needs_groups or self._has_groups]
        if self.split == "train" or not chosen or not 0 < len(self._losses) <= MAX_MODELS:
            return None
        if not self._is_main:
            return self._compare(self._losses, chosen)
        return self._compare(self._losses, chosen, IntervalKeys(**self._certificate_keys()))

    def _certificate_keys(self) -> dict[str, Any]:
        """The loss bound and the number of candidates, if the intervals can be certified."""
        bound, *others = {run.loss_bound for run in self._sweep.runs}
        if self.split != "test" or not bound or others:
            return {}
        if all(c.losses.min() >= 0 and c.losses.max() <= bound for c in self._columns):
            with suppress(InputError):  # a damaged run's candidates cannot be counted
                return {
                    "loss_bound": bound,
                    "candidates": candidates_on("test", self._sweep.folders),
                }
        return {}

    @cached_property
    def best(self) -> dict[str, set[str]]:
        """For each risk and accuracy that has verdicts, the settings that no other beats."""
        if len(self._losses) < 2 or (compared := self.intervals) is None:
            return {}
        best = {name: _unbeaten(compared, name) for name in compared.values["risk"].unique()}
        if len(errors := _errors(self._losses)) == len(self._losses):
            as_risks = {"accuracy": MEAN} | ({WORST_GROUP: "group_max"} if self._has_groups else {})
            compared = self._compare(errors, risks.resolve(list(as_risks.values())))
            best |= {name: _unbeaten(compared, risk) for name, risk in as_risks.items()}
        return best

    def ranked_groups(self) -> list[str]:
        """The groups by their mean loss over all runs, the worst first."""
        means = [
            pd.Series(column.losses).groupby(column.examples.groups).mean()
            for column in self._columns
            if column.examples.groups is not None
        ]
        if not means or len(self._losses) > MAX_MODELS:
            return []
        overall = pd.concat(means, axis=1).mean(axis=1)
        return list(overall.sort_values(ascending=False, kind="stable").index)

    def in_group(self, group: str, errors: bool) -> tuple[pd.DataFrame, set[str]]:
        """Each setting's mean loss in a group, or its rate of ``errors``, and the best settings.

        The frame has ``value``, ``lower``, ``upper`` and ``note``, by the settings' labels.
        """
        inside: SeedLosses = {}
        for label, own in (_errors(self._losses) if errors else self._losses).items():
            for seed, column in own.items():
                examples = column.examples
                rows = np.flatnonzero(examples.groups == group)
                if len(rows) and (examples.weights is None or examples.weights[rows].any()):
                    inside.setdefault(label, {})[seed] = column.take(rows)
        if not inside:
            return pd.DataFrame(columns=["value", "lower", "upper", "note"], dtype=float), set()
        is_assessed = not errors and not self._sweep.has_several_seeds
        compared = self._compare(inside, [risks.Mean()], IntervalKeys() if is_assessed else QUICK)
        return compared.values.set_index("method"), _unbeaten(compared, MEAN)

    def _compare(
        self, losses: SeedLosses, chosen: list[risks.Risk], keys: IntervalKeys = QUICK
    ) -> MethodRisks:
        names = {
            label: {seed: f"{label}, seed={seed}" for seed in losses[label]} for label in losses
        }
        columns = {names[label][seed]: own[seed] for label, own in losses.items() for seed in own}
        table = LossTable(columns, keys.loss_bound)
        if any(risk.needs_groups for risk in chosen):
            table.known_groups = known_groups(run.folder for run in self._sweep.runs if run.folder)
        return compare_settings(table, names, chosen, keys)


def _unbeaten(compared: MethodRisks, risk: str) -> set[str]:
    """The settings that no other is shown to beat. Empty if that is all of them."""
    pairs = compared.comparisons
    beaten = set(pairs["method_b"][(pairs["risk"] == risk) & (pairs["verdict"] == BETTER)])
    return set(compared.values["method"]) - beaten if beaten else set()


def _errors(losses: SeedLosses) -> SeedLosses:
    """The 0/1 losses of the settings whose runs all saved their predicted classes."""
    converted = {}
    for label, own in losses.items():
        errors = {seed: x for seed, column in own.items() if (x := column.errors()) is not None}
        if len(errors) == len(own):
            converted[label] = {seed: replace(own[seed], losses=errors[seed]) for seed in own}
    return converted


# summary.csv, pooled.csv, and the constant prediction


def summary_table(runs: Sequence[RunSummary]) -> pd.DataFrame:
    """A row for each run and split, at its last epoch. A run without results has one empty row."""
    keys, wanted, rows = [*varied_keys(runs), "seed"], [*_objectives(runs), WORST_GROUP], []
    for run in runs:
        head = {"run": run.name, "status": run.status, "trained_under": run.objective}
        head |= {key: str(run.settings.get(key, "")) for key in keys}
        splits = [] if run.status == "failed" else run.metrics["split"].unique()
        results = [{"split": split} | run.results(split, wanted) for split in splits]
        for result in results or [{"split": "", "epoch": None}]:
            rows.append(head | result | {"best_epoch": run.best_epoch, "error": run.error})
    frame = pd.DataFrame(rows, dtype=object)
    last = [key for key in ("best_epoch", "error", WORST_GROUP) if key in frame]
    frame = frame[[key for key in frame if key not in last] + last]
    return frame if frame["best_epoch"].notna().any() else frame.drop(columns="best_epoch")


def pooled_table(runs: Sequence[RunSummary]) -> pd.DataFrame | None:
    """The test results of each pooled cross-validation, of the selected models if it has any."""
    if not (pools := [run for run in runs if isinstance(run, PooledFolds)]):
        return None
    keys, rows = [*varied_keys(pools), "seed"], []
    for run in pools:
        head = {"run": run.name, "trained_under": run.objective, "folds": len(run.folds)}
        head |= {key: str(run.settings.get(key, "")) for key in keys}
        rows.append(head | run.results("test", [*run.evaluated, *_objectives(pools)], True))
    return pd.DataFrame(rows, dtype=object)


def constant_results(settings: Settings, split: str) -> dict[str, pd.DataFrame]:
    """The constant prediction's results on ``split``, by the label of its row in a table.

    There is one entry, unless the settings differ in their examples or their loss.
    """
    cohorts: dict[frozenset[str], dict[str, list[RunSummary]]] = {}
    for label, runs in settings.items():
        if usable := [run for run in runs if run.baseline is not None and split in run.losses()]:
            cohorts.setdefault(frozenset(_cohort(run, split) for run in usable), {})[label] = usable
    results = {}
    for own in cohorts.values():
        whose = f" for {listing(own, 1)}" if len(cohorts) > 1 else ""
        results[f"constant prediction{whose}"] = _best_constants(own, split)
    return results


def _best_constants(settings: Settings, split: str) -> pd.DataFrame:
    """The constant baselines: a column for each risk, and a row for each run (one if all agree).

    Every objective has its own constant. Each column uses the constant that did best at that
    column's risk on the training split.
    """
    costs: dict[str, float] = {}
    columns: dict[str, pd.Series] = {}
    for runs in settings.values():
        rows = pd.concat([run.baseline for run in runs])
        keys = [key for key in rows if key not in ("epoch", "split", "objective")]
        values = rows[keys].to_numpy(float)
        in_training, on_split = (values[rows["split"] == name] for name in ("train", split))
        for key, mean, by_run in zip(keys, in_training.mean(0), on_split.T, strict=True):
            if as_cost(key, mean) < costs.get(key, np.inf):
                costs[key], columns[key] = as_cost(key, mean), pd.Series(by_run)
    frame = pd.DataFrame(columns)
    is_same = len(frame) > 1 and np.allclose(frame.min(), frame.max(), atol=0, equal_nan=True)
    return frame[:1] if is_same else frame


# tradeoff.csv


def tradeoff_table(sweep: SweepAnalysis) -> pd.DataFrame:
    """Each setting's mean and tail, with their intervals.

    Settings that differ in one parameter of their objective form a ``curve``. The curves' points
    come first, in the order of that parameter, and then the settings that are on none.
    """
    families = _parameters_by_family(sweep.settings).items()
    rows = [point for family, own in families for point in _curve_points(sweep, family, own)]
    on_curves = {row[1] for row in rows}
    rows += [("", label, "", np.nan) for label in sweep.settings if label not in on_curves]
    points = pd.DataFrame(rows, columns=["curve", "setting", "parameter", "value"])
    estimates = pd.DataFrame([_mean_and_tail(sweep, label) for label in points["setting"]])
    return pd.concat([points.assign(split=sweep.split), estimates], axis=1)


def _parameters_by_family(settings: Settings) -> dict[str, dict[str, dict[str, float]]]:
    """For each family of objectives, the numeric parameters of each of its settings."""
    families: dict[str, dict[str, dict[str, float]]] = {}
    for label, (run, *_) in settings.items():
        family, parameters = _family_and_parameters(run)
        numbers = {name: float(x) for name, x in parameters.items() if type(x) in (int, float)}
        families.setdefault(family, {})[label] = numbers
    cvars = families.get("cvar", {})
    if cvars and all(own["alpha"] < 1 and "smoothing" not in own for own in cvars.values()):
        cvars |= {label: {"alpha": 1.0} for label in families.pop(MEAN, {})}  # the mean is CVaR 1
    return families


def _family_and_parameters(run: RunSummary) -> tuple[str, dict[str, Any]]:
    """The family and parameters of a run's objective.

    For a sum of risks, the parameters are each term's weight and parameters.
    """
    parameters: dict[str, Any] = {}
    if isinstance(risk := built_in(run.objective), Combination):
        for k, (weight, term) in enumerate(risk.terms, start=1):
            own = {"weight": weight, **term.parameters}
            parameters |= {f"{name} of term {k}": value for name, value in own.items()}
        return "+".join(term.family for _, term in risk.terms), parameters
    for key, value in run.settings.items():
        if key.startswith("objective."):
            parameters[key.removeprefix("objective.")] = value
    return str(parameters.get("_target_") or run.settings.get("objective")), parameters


def _curve_points(
    sweep: SweepAnalysis, family: str, by_label: dict[str, dict[str, float]]
) -> Iterator[tuple[str, str, str, float]]:
    """One family's (curve, setting, parameter, value), for the parameter with the most values.

    The points of a curve agree in the other parameters, their cohort, and their other settings.
    """
    parameters = pd.DataFrame(list(by_label.values()), index=list(by_label)).fillna(0)
    counts = parameters.nunique()
    if counts.empty or counts.max() < 2:
        return
    swept, runs = counts.idxmax(), [sweep.settings[label] for label in by_label]
    fixed = [name for name in parameters if counts[name] > 1 and name != swept]
    cohorts = [frozenset(_cohort(run, sweep.split) for run in own) for own in runs]
    positions = parameters[[swept, *fixed]].assign(_cohort=cohorts)
    keys = [key for key in varied_keys(sweep.runs) if key != "seed"]
    rows = [{key: str(own[0].settings.get(key, "")) for key in keys} for own in runs]
    others = pd.DataFrame(rows, index=positions.index)
    separating = _separating_keys(others, positions)
    free = {*_VARY_ALONG_CURVES, *(key for run in sweep.runs for key in run.tuned_keys)}
    shared = [key for key in keys if key not in free]

    curves: dict[tuple[Any, ...], list[str]] = {}
    for label, position in positions.iterrows():
        parts = [family, *(f"{name}={shortest(position[name])}" for name in fixed)]
        parts += [f"{key}={value}" for key in separating if (value := others.loc[label, key])]
        curve = ", ".join(parts), position["_cohort"], *others.loc[label, shared]
        curves.setdefault(curve, []).append(label)
    names = [name for name, *_ in curves]
    for k, (name, labels) in enumerate(zip(names, curves.values(), strict=True), start=1):
        if len(labels) > 1:
            for label, value in parameters.loc[labels, swept].sort_values(kind="stable").items():
                yield name if names.count(name) == 1 else f"{name}, set {k}", label, swept, value


def _separating_keys(others: pd.DataFrame, positions: pd.DataFrame) -> list[str]:
    """The fewest columns of ``others`` that tell apart the settings with equal ``positions``.

    They name the curves. A learning rate that was tuned for each point is not among them.
    """
    kept = list(others.nunique().sort_values(ascending=False, kind="stable").index)
    for key in list(kept):
        rest = [other for other in kept if other != key]
        if not pd.concat([others[rest], positions], axis=1).duplicated().any():
            kept = rest
    return [key for key in others if key in kept]


def _mean_and_tail(sweep: SweepAnalysis, label: str) -> dict[str, Any]:
    """One setting's columns of the trade-off, from ``runs`` to ``note``."""
    sides = {"mean": MEAN, "tail": sweep.tail}
    results = [run.results(sweep.split, [MEAN, sweep.tail], True) for run in sweep.settings[label]]
    means = pd.DataFrame(results).reindex(columns=list({MEAN, sweep.tail})).mean(skipna=False)
    compared, notes = sweep.verdicts.intervals, []
    row: dict[str, Any] = {"runs": len(results), "tail_risk": sweep.tail}
    for side, risk in sides.items():
        value, lower, upper = means[risk], -np.inf, np.inf
        note = "it needs held-out losses, and a built-in risk"
        if compared is not None:
            values = compared.values
            own = values[(values["method"] == label) & (values["risk"] == risk)]
            if len(own):
                value, lower, upper, note = own[["value", "lower", "upper", "note"]].iloc[0]
        row |= {side: value, f"{side}_lower": lower, f"{side}_upper": upper}
        notes += [f"{risk} has no interval: {note}"] if note else []
    return row | {"note": "; ".join(notes)}
