"""TRANSITION: use Run.losses()."""

from collections.abc import Mapping

from riskrun.data.examples import Examples, ModelLosses
from riskrun.evaluation.loss_table import share_groups  # noqa: F401  # SHIM
from riskrun.runs.records import SavedSplit
from riskrun.runs.run import (
    Run,
    uncertified_reason,  # SHIM
)


def saved_columns(run: Run, splits: Mapping[str, SavedSplit]) -> dict[str, ModelLosses]:
    records, columns = run.dataset().splits, {}
    for name, saved in splits.items():
        names = ("classes", "groups", "weights", "targets", "clusters", "times")
        known = {key: getattr(saved, key) for key in names}
        examples = Examples(saved.ids, identity=records[name].identity, **known)
        columns[name] = ModelLosses(saved.losses, examples, predictions=saved.predictions)
        columns[name].uncertified_reason = uncertified_reason(records[name], examples)
    return columns
