"""A trained run's saved losses as columns of a loss table."""

from collections.abc import Iterable, Mapping, Sequence

from riskrun.data.dependence import Dependence
from riskrun.data.split import SplitRecord
from riskrun.evaluation.loss_table import Examples, ModelLosses
from riskrun.runs import RunFolder
from riskrun.runs.records import SavedSplit


def uncertified_reason(record: SplitRecord, examples: Examples) -> str | None:
    """Why a split gets no interval of any kind. Clusters and times alone leave the bootstrap."""
    dependent = examples.dependent and Dependence(examples.times, examples.clusters).reason
    return None if record.uncertified_reason == dependent else record.uncertified_reason


def saved_columns(run: RunFolder, splits: Mapping[str, SavedSplit]) -> dict[str, ModelLosses]:
    records, columns = run.dataset().splits, {}
    for name, saved in splits.items():
        column = columns[name] = ModelLosses.from_saved(saved, records[name].identity)
        column.uncertified_reason = uncertified_reason(records[name], column.examples)
    return columns


def share_groups(columns: Sequence[ModelLosses]) -> None:
    """A run that was trained without groups takes those of another run on its examples."""
    known = {
        c.examples.identity: c.examples.groups for c in columns if c.examples.groups is not None
    }
    for examples in (column.examples for column in columns if column.examples.groups is None):
        examples.groups = known.get(examples.identity)


def known_groups(runs: Iterable[RunFolder]) -> list[str]:
    """The groups that all these runs have, in any of their splits."""
    found = [
        {
            str(group)
            for split in run.splits().values()
            if split.groups is not None
            for group in set(split.groups)
        }
        for run in runs
    ]
    return sorted(set.intersection(*[groups for groups in found if groups] or [set()]))
