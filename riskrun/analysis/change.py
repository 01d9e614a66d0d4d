"""Whether each risk has changed from one period to the next. Their examples are independent."""

from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.analysis.intervals import estimate, level
from riskrun.analysis.rates import among
from riskrun.analysis.result import Change
from riskrun.errors import InputError, listing
from riskrun.evaluation.loss_table import LossTable, ModelLosses
from riskrun.keys.assessment import AssessSettings
from riskrun.risks import Risk

HIGHER, LOWER, UNSURE = "higher", "lower", "cannot tell"
COLUMNS = ["model", "risk", "before", "after", "lower", "upper", "verdict"]


def verdict(lower: float, upper: float) -> str:
    return HIGHER if lower > 0 else LOWER if upper < 0 else UNSURE


def _pairs(before: LossTable, after: LossTable) -> dict[str, ModelLosses]:
    """The earlier column of each later model. A lone model may have another name in each file."""
    if len(before.columns) == len(after.columns) == 1:
        return dict(zip(after.columns, before.columns.values(), strict=True))
    if new := [name for name in after.columns if name not in before.columns]:
        raise InputError(
            f"data has the models {listing(new, 5)}, and the earlier period has "
            f"{listing(before.columns, 5)}. Give each model one name in both."
        )
    return {name: before.columns[name] for name in after.columns}


def _apart(column: ModelLosses, period: str) -> ModelLosses:
    """Rows that have the same ids in two periods are still other examples."""
    examples = replace(column.examples, identity=period + column.examples.identity)
    return replace(column, examples=examples)


def compare_periods(
    before: LossTable, after: LossTable, chosen: list[Risk], settings: AssessSettings
) -> Change:
    """The intervals are for after − before."""
    if before.loss != after.loss:
        raise InputError(
            f"The periods have different losses, {before.loss} and {after.loss}. Set loss= to one."
        )
    before, after = (among(table, settings.positive) for table in (before, after))
    periods = {"before": (before, _pairs(before, after)), "after": (after, after.columns)}
    columns = {
        f"{name} ({period})": replace(
            _apart(c, period), uncertified_reason=table.uncertified_reason or c.uncertified_reason
        )
        for period, (table, own) in periods.items()
        for name, c in own.items()
    }
    count = len(after.columns)
    earlier = max(before.candidates, settings.candidates or 0, count)
    both = replace(after, columns=columns, candidates=earlier + max(after.candidates, count))
    both.uncertified_reason, both.binary = None, before.binary and after.binary
    both.bound = after.bound if before.bound == after.bound else None
    found = estimate(both, chosen, settings)
    old, new = np.split(found.ends, 2)
    lower, upper = new[..., 0] - old[..., 1], new[..., 1] - old[..., 0]
    rows = [
        (name, risk.name, found.values[m, r], found.values[count + m, r], lower[m, r], upper[m, r])
        for m, name in enumerate(after.columns)
        for r, risk in enumerate(chosen)
    ]
    frame = pd.DataFrame([(*row, verdict(*row[-2:])) for row in rows], columns=COLUMNS)
    sure = level(settings.delta)
    promise = f"With a separate probability of at least {sure}, all the changes' intervals hold."
    if found.method == "bootstrap":
        promise = "The changes' intervals are approximate."
    if reasons := list(dict.fromkeys(found.reasons.values())):
        none = f"A change gets no interval where {listing(reasons, 2)}."
        promise = none if not np.isfinite(upper).any() else f"{promise} {none}"
    each, names = found.frame(), np.repeat(list(after.columns), len(chosen))
    first, second = (own.assign(model=names) for own in (each[: len(rows)], each[len(rows) :]))
    statement = f"{promise} Each later check spends its own delta."
    return Change(frame, statement, before=first, after=second)
