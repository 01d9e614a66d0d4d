"""The finished runs of a report by their settings, and the risks that it puts first."""

from collections.abc import Sequence
from functools import cached_property

from riskrun.bounds.support import MIN_CARRIERS
from riskrun.errors import InputError, listing
from riskrun.reports.answers import best_in_words, in_figures
from riskrun.reports.collect import Run, by_setting
from riskrun.reports.tables import WARNED
from riskrun.reports.warned import each_once
from riskrun.reports.winners import DELTA, Verdicts
from riskrun.reports.wording import MEAN, TAIL, Units, as_method, as_risk, were_named
from riskrun.risks import CVaR
from riskrun.training.metrics import ACCURACIES

#: The most objectives beside the mean that get a column each, and the most named risks answered.
OBJECTIVES, ANSWERS = 3, 4
#: The largest share of the examples that is a tail.
WIDEST_TAIL = 0.25


def splits_of(runs: Sequence[Run]) -> list[str]:
    """The splits that any run has, the held-out ones first."""
    present = {split for run in runs for split in run.metrics["split"].unique()}
    return [split for split in ("test", "val", "train") if split in present]


def objectives_of(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(run.objective for run in runs if run.objective))


def _is_mean(name: str) -> bool:
    return name in (MEAN, "cvar_1")


class Study:
    """``named`` has the risks that the user asked of the report. At least one run is done."""

    def __init__(self, runs: Sequence[Run], named: Sequence[str] | None = None) -> None:
        self.settings = by_setting(runs)
        self.done = [run for members in self.settings.values() for run in members]
        self.splits, self.objectives = splits_of(self.done), objectives_of(self.done)
        losses = {run.loss for run in self.done}
        loss = losses.pop() if len(losses) == 1 else ""
        self.units = Units(loss, binary=loss == "zero_one")
        #: Every figure that some run evaluated.
        self.evaluated = list(
            dict.fromkeys(k for run in self.done for k in run.metrics.columns[3:])
        )
        self.named = None if named is None else [*map(self._checked, named)]
        self.selects = any(run.best_epoch is not None for run in self.done)

    def _checked(self, name: str) -> str:
        if name in self.evaluated:
            return name
        if (risk := as_risk(name)) is None:
            raise InputError(
                f"risks has {name!r}, which is no risk of `riskrun risks`, and none that these "
                f"runs evaluated: {listing(self.evaluated, 8)}."
            )
        if not any(risk.name in run.final(self.held, [risk.name]) for run in self.done):
            raise InputError(f"risks has {risk.name}, which needs runs with dataset.group.")
        return risk.name

    @property
    def held(self) -> str:
        return self.splits[0]

    @property
    def counts_members(self) -> bool:
        """Whether each step of every run added a member to a blend, and was no epoch."""
        return all(run.out_of_fold for run in self.done)

    def model_shown(self, selected: bool = True) -> str:
        """Which of each run's models, as the end of a title. A finished blend needs no word."""
        if self.counts_members:
            return "" if not self.selects else ", selected members" if selected else ", all members"
        if not (selected and self.selects):
            return ", last epoch"
        is_mixed = any(run.best_epoch is None for run in self.done)
        return ", selected epoch" + (", or else the last" if is_mixed else "")

    @cached_property
    def _asked(self) -> list[str]:
        """The risks that were named to the report, or else to the runs."""
        if self.named is not None:
            return self.named
        listed = [[*map(str, run.settings.get("risks") or [])] for run in self.done]
        names = dict.fromkeys(name for own in listed if were_named(own) for name in own)
        return [name for name in names if name in self.evaluated]

    @cached_property
    def tail(self) -> str:
        """The risk to set against the mean: one that was named, or trained under, or the usual."""
        if named := [name for name in self.named or () if name not in (MEAN, *ACCURACIES)]:
            return named[0]
        for run in self.done:  # a search of the objective's parameters went by select
            is_searched = any(key.startswith("objective.") for key in run.chosen)
            if is_searched and run.settings["select"] not in (MEAN, *ACCURACIES):
                return run.settings["select"]
        trained = [risk for name in self.objectives if (risk := as_risk(name)) is not None]
        if any(risk.needs_groups for risk in trained):
            return "group_max"
        alphas = sorted(risk.alpha for risk in trained if type(risk) is CVaR and risk.alpha < 1)
        if not alphas:
            return next((name for name in self._asked if name.startswith("cvar_0")), TAIL)
        tails = [alpha for alpha in alphas if alpha <= WIDEST_TAIL] or alphas[:1]
        size = min(len(run.losses.get(self.held, ())) for run in self.done)
        with_intervals = [alpha for alpha in tails if alpha * size >= MIN_CARRIERS]
        return CVaR(with_intervals[0] if with_intervals else tails[-1]).name

    @cached_property
    def risks(self) -> list[str]:
        """Those of the first table."""
        if self.named is not None:
            return [name for name in dict.fromkeys(self.named) if name not in ACCURACIES]
        others = [name for name in self.objectives if not _is_mean(name)]
        tail = [] if self.units.binary else [self.tail]
        own = others if len(others) <= OBJECTIVES else []
        return list(dict.fromkeys([MEAN, *tail, *own, *self._asked]))

    @property
    def lacks_objectives(self) -> bool:
        """Whether there are too many for the first table, which then has each run's own."""
        others = {name for name in self.objectives if not _is_mean(name)}
        return self.named is None and not others <= set(self.risks)

    @cached_property
    def verdicts(self) -> Verdicts:
        return Verdicts(self.settings, self.held, [*self.risks, MEAN, self.tail], selected=True)

    def marked(self, label: str) -> str:
        """A setting's label, with a mark if any of its runs warned."""
        is_warned = any(run.warnings for run in self.settings[label])
        return f"{label} {WARNED}" if is_warned else label

    def warnings(self) -> list[str]:
        """Those of each setting's first run that has any."""
        found = {}
        for label, members in self.settings.items():
            if warned := [run for run in members if run.warnings]:
                share = f" ({len(warned)} of {len(members)} runs)" if len(members) > 1 else ""
                found[label + share] = warned[0].warnings
        return each_once(found)

    def answers(self) -> dict[str, str]:
        """The best setting in each of the first risks, or the figures of the only setting."""
        if (found := self.verdicts.compared) is None:
            return {}
        first = self.risks[: 2 if self.named is None else ANSWERS]
        values = found.values[found.values["risk"].isin(first)]
        if values.empty:
            return {}
        if values["method"].nunique() == 1:
            return {
                self.units.name(row["risk"]): in_figures(row, self.units, f"{1 - DELTA:.0%}")
                for _, row in values.iterrows()
            }
        names = {label: as_method(self.marked(label)) for label in self.settings}
        best = best_in_words(values, found.comparisons, "method", names, self.units)
        return {f"Lowest {self.units.name(risk)}": text for risk, text in best.items()}
