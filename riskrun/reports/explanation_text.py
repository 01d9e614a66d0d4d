"""An explanation in a few plain sentences, and its slices as a table."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from riskrun.analysis.control.wording import percent
from riskrun.analysis.explain.explanation import Explanation
from riskrun.analysis.explain.foresight import CONTROL, DROPPED
from riskrun.analysis.explain.verdicts import is_two_valued
from riskrun.analysis.intervals import level
from riskrun.errors import listing
from riskrun.reports import wording
from riskrun.reports.text_tables import TextTable, loss_label, number_format

#: From this share of the way from the mean to the tail, a warning is worth having.
WORTH_A_RULE = 0.15
#: The columns foresee notably more than ``control`` does, if their share is higher by this.
NOTABLY = 0.1


@dataclass
class Scale:
    """How a risk is shown: as a rate, as a root in the target's units, or as it is."""

    name: str
    is_rate: bool
    is_root: bool
    _write: Callable[[float], str]

    @classmethod
    def of(cls, result: Explanation, risk: str) -> "Scale":
        loss, losses = result.held.table.loss, result.held.first.losses
        if risk == "mean" and counts_errors(result):
            return cls(wording.Units(loss, True).name(risk), True, False, "{:z.1%}".format)
        typical = float(result.risk(losses) if risk == result.risk.name else losses.mean())
        if wording.Units(loss).has_root(risk):
            name = "RMSE" if risk == "mean" else wording.root_name(risk)
            return cls(name, False, True, number_format([typical**0.5], 3))
        name = f"mean {loss_label(loss)}" if risk == "mean" else f"{risk} of the {loss_label(loss)}"
        return cls(name, False, False, number_format([typical], 3))

    def shown(self, values: np.ndarray) -> np.ndarray:
        return wording.root(values) if self.is_root else np.asarray(values, float)

    def __call__(self, value: float) -> str:
        return self._write(float(self.shown(np.array(value))))


def counts_errors(result: Explanation) -> bool:
    return all(is_two_valued(column.losses) for column in result.held.table.columns.values())


def _tail_name(result: Explanation) -> str:
    return "errors" if counts_errors(result) else f"worst {100 * result.keys.tail:g}%"


def _of_one(result: Explanation) -> str:
    scale, first = Scale.of(result, result.risk.name), result.slices.iloc[0]
    least = f"at least {'' if result.is_certified else 'about '}{scale(first['lower'])}"
    size = f"{least} wrong" if scale.is_rate else f"{scale.name} {scale(first['value'])} ({least})"
    unseen = [name for name in result.dropped if name in result.columns[0]]
    blind = f" The model does not see {' or '.join(unseen)}." if unseen else ""
    count = len(result.slices) - 1
    more = {0: "", 1: " One more slice holds up."}.get(count, f" {count} more slices hold up.")
    return (
        f"Where {first['slice']}: {percent(first['share'])} of the rows, "
        f"{percent(min(first['tail_share'], 1))} of the {_tail_name(result)}, {size} against "
        f"{scale(result.overall.value)} overall.{blind}{more}"
    )


def _none_holds(result: Explanation, what: str) -> str:
    if reason := result.held.table.uncertified_reason:
        return f"No slice can be shown to hold up, because {reason}."
    text = f"No slice holds up: on {len(result.held):,} rows, none is shown to be {what}."
    if count := len(result.unconfirmed):
        found = "one" if count == 1 else count
        text += f" More rows might confirm the {found} that the search found (unconfirmed.csv)."
    if result.classes_unused:
        text += " 'by=[class]' looks among the true classes."
    return text


def _overall_of_two(result: Explanation) -> str:
    scale, (_, lower, upper) = Scale.of(result, result.risk.name), result.overall
    columns = result.whole.table.columns
    own = " and ".join(f"{scale(float(result.risk(c.losses)))} for {n}" for n, c in columns.items())
    verdict = "neither is shown to be better"
    if lower > 0 or upper < 0:
        verdict = f"{result.models[1 if lower > 0 else 0]} is better"
    return f"On all {len(result.whole):,} rows, the {scale.name} is {own}: {verdict}."


def _of_two(result: Explanation) -> dict[str, str]:
    scale, answers = Scale.of(result, result.risk.name), {"Overall": _overall_of_two(result)}
    for worse, own in result.slices.groupby("worse", sort=False):
        first = own.iloc[0]
        answers[f"{worse} is worse"] = (
            f"Where {first['slice']} ({percent(first['share'])} of the rows), the {scale.name} of "
            f"{worse} is {scale(first['worse_value'])}, against {scale(first['better_value'])}."
        )
    if result.slices.empty:
        answers["Slices"] = _none_holds(result, "worse for one model")
    return answers


def _advice(found: pd.DataFrame) -> str:
    """Whether a rule would help, or only other inputs. No guarantee covers this."""
    is_clear = (found["lower"] > found["mean"]) & (found["foreseen"] >= WORTH_A_RULE)
    by_control = found["by"] == CONTROL
    if (is_clear & by_control).any():
        lead = found["foreseen"][~by_control].max() - found["foreseen"][by_control].max()
        more = ", and the columns warn of more than it sees" if lead > NOTABLY else ""
        return f"So riskrun control would help{more}."
    if is_clear.any() and by_control.any():
        return "The columns tell this, and control's signal hardly does: treat the slices apart."
    if is_clear.any():
        return "So a rule such as riskrun control's could help, or treating the slices apart."
    most = (found["upper"] - found["mean"]) / (found["tail"] - found["mean"])
    if (most > 2 * WORTH_A_RULE).any():
        return "These rows are too few to tell whether riskrun control would help."
    return "So the tail is mostly noise: a rule would gain little, but more features might help."


def _by_dropped(result: Explanation, found: pd.DataFrame) -> list[str]:
    """What the columns that the model lacks would add, if that is much."""
    shares = found.set_index("by")["foreseen"]
    is_clear = (found["by"] == DROPPED) & (found["lower"] > found["mean"])
    if not is_clear.any() or shares[DROPPED] < max(shares.drop(DROPPED), default=0) + NOTABLY:
        return []
    return [
        f"With the dropped {listing(result.dropped, 3)}, {percent(shares[DROPPED])} can be "
        "foreseen: add what is known when you predict."
    ]


def _foreseen(result: Explanation, found: pd.DataFrame) -> str:
    if found["foreseen"].isna().all():
        return "All the losses are equal, so there is no tail."
    seen = found[found["by"] != DROPPED]
    if seen.empty:
        return " ".join(_by_dropped(result, found)) or "These columns foresee little of the tail."
    scale, best = Scale.of(result, "mean"), seen.loc[seen["value"].idxmax()]
    lead = f"{percent(best['foreseen'])} of the tail can be foreseen."
    if not np.isfinite(best["lower"]):
        lead = f"{percent(best['foreseen'])} of the tail seems foreseeable."
    elif best["lower"] <= best["mean"]:
        lead = "None of the tail is shown to be foreseeable."
    text = (
        f"{lead} The {scale.name} is "
        f"{scale(best['value'])} in the {100 * result.keys.tail:g}% of the rows that look "
        f"riskiest, against {scale(best['mean'])} in all and {scale(best['tail'])} in the worst."
    )
    advice = (
        [] if result.held.table.uncertified_reason else [_advice(seen), *_by_dropped(result, found)]
    )
    return " ".join([text, *advice])


def _direction(result: Explanation) -> str:
    assert result.too_low is not None
    share, lower, upper = result.too_low
    side = "low"
    if share < 0.5:
        side, share, lower, upper = "high", 1 - share, 1 - upper, 1 - lower
    text = f"{percent(share)} of the {_tail_name(result)} are predicted too {side}"
    if lower <= 0 and upper >= 1:
        return f"{text}, and these rows cannot show whether that is chance."
    lean = "" if lower > 0.5 else ", so neither side is shown to prevail"
    return f"{text} ({percent(max(lower, 0))} to {percent(min(upper, 1))}){lean}."


def _inputs(importance: pd.DataFrame) -> str:
    sentences = []
    for risk, own in importance.groupby("risk", sort=False):
        what, is_shown = "mean" if risk == "mean" else "tail", (own["lower"] > 0).to_numpy()
        if np.isinf(own["lower"][own["increase"] != 0]).all() and own["increase"].any():
            top = ", ".join(own["column"][own["increase"] > 0][:3]) or "none"
            sentences.append(f"To the {what}, with no interval: {top}.")
            continue
        if not is_shown.any():
            sentences.append(f"None is shown to matter to the {what}.")
            continue
        names = own["column"] + np.where(is_shown, "", " (unsure)")
        last = np.flatnonzero(is_shown)[-1]
        sentences.append(f"To the {what}: {', '.join(names[: min(last + 1, 3)])}.")
    return " ".join(sentences)


def answers(result: Explanation) -> dict[str, str]:
    """By topic, the most important first."""
    if len(result.models) == 2:
        return _of_two(result)
    has_slices = len(result.slices) > 0
    found = {"It fails": _of_one(result)} if has_slices else {}
    found = found or {"Slices": _none_holds(result, "worse than the rest")}
    if result.foresight is not None:
        found["Foresight"] = _foreseen(result, result.foresight)
    if result.too_low is not None:
        found["Direction"] = _direction(result)
    if result.importance is not None:
        found["Main inputs"] = _inputs(result.importance)
    return found


def _promise(result: Explanation) -> str:
    table, sure = result.held.table, level(result.keys.delta)
    if table.uncertified_reason:
        has_weights = result.held.first.examples.weights is not None
        return "The figures ignore the weights; weighted=false gives them intervals." * has_weights
    if result.is_certified:
        models = f", allowing for {table.candidates:,} models that may have been tried on them"
        return (
            f"With {sure} confidence, all the slices' intervals hold at once, for new rows drawn "
            f"independently as those were{models * (table.candidates > len(table.columns))}."
        )
    text = f"The intervals are approximate, and aim at {sure} together, because"
    if result.held.first.examples.folds:
        return f"{text} the folds' models share training rows."
    if result.held.first.examples.dependent:
        return f"{text} the rows come in clusters or in time."
    return (
        f"{text} the loss has no known bound. loss_bound=D, with clip=true, earns certified ones."
    )


def notes(result: Explanation) -> list[str]:
    """Which rows did what, and what the intervals promise."""
    held, searched = result.held, result.searched
    rows = (
        f"The slices are judged on {len(held):,} rows of {held.name}, and were searched for on "
        f"{len(searched):,} {searched.name}."
    )
    return [f"{rows} {_promise(result)}".strip(), *held.table.caveats]


def _ends(frame: pd.DataFrame, write: Callable[[float], str]) -> list[str]:
    return [
        f"{write(a)} to {write(b)}" for a, b in zip(frame["lower"], frame["upper"], strict=True)
    ]


def slice_table(result: Explanation) -> TextTable:
    scale, frame = Scale.of(result, result.risk.name), result.slices
    kind = "interval" if result.is_certified else "approximately"
    cells = {"slice": frame["slice"], "rows": frame["share"].map(percent)}
    if len(result.models) == 2:
        gap = number_format(frame["value"], 3) if scale.is_root else scale
        cells |= {"worse": frame["worse"], "its figure": frame["worse_value"].map(scale)}
        cells |= {"the other's": frame["better_value"].map(scale), "gap": _ends(frame, gap)}
        squared = ", in the squared loss" if scale.is_root else ""
        note = (
            f"The figures are the {scale.name}. gap is the interval of their difference{squared}."
        )
        left = (0, 2)
    else:
        tail = f"of the {_tail_name(result)}"
        cells |= {tail: frame["tail_share"].clip(upper=1).map(percent)}
        cells |= {scale.name: frame["value"].map(scale), kind: _ends(frame, scale)}
        cells["elsewhere"], note, left = frame["rest"].map(scale), "", (0,)  # type: ignore[assignment]
        if len(frame) > 1:
            cells["adds"] = frame["new_tail_share"].clip(upper=1).map(percent)
            note = f"Slices may overlap. adds is the share {tail} that no slice above it has."
    rows = pd.DataFrame(cells).to_numpy().tolist()
    title = "Slices that hold up"
    return TextTable(title, list(cells), rows, notes=[note] * bool(note), left=left, literal=(0,))
