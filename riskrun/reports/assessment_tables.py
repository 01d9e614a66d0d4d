"""An assessment in words and tables, for the terminal and for its page."""

import numpy as np
import pandas as pd

from riskrun.assessment.analysis.compare import BETTER, shortlist
from riskrun.assessment.analysis.tail import OWN_COLUMNS
from riskrun.assessment.result import Assessment
from riskrun.reports.answers import best_in_words
from riskrun.reports.text_tables import WARNED, TextTable, number_format
from riskrun.reports.warned import each_once
from riskrun.reports.wording import Units
from riskrun.training.measures import WORST_GROUP

ABOUT_METHODS = (
    "A method's risk is the mean over its seeds. Its interval is approximate, and allows for the "
    "seeds and for the examples; one seed gives none. Verdicts allow for all pairs of one risk."
)


def _name(result: Assessment, model: str) -> str:
    """With a mark if its run warned of it."""
    column = result.table.columns.get(model)
    return f"{model} {WARNED}" if column is not None and column.warnings else model


def warnings(result: Assessment, limit: int = 4) -> list[str]:
    """What the runs warned of, those on a shortlist first."""
    columns, listed = result.table.columns, set(result.shortlist["model"])
    ranked = sorted(columns, key=lambda name: name not in listed)
    return each_once({name: columns[name].warnings for name in ranked})[:limit]


def answers(result: Assessment) -> dict[str, dict[str, str]]:
    """For models and for methods, if there are several: each risk's answer in a sentence or two."""
    found, columns = {}, result.table.columns
    if len(columns) > 1:
        names = {name: _name(result, name) for name in columns}
        found["model"] = best_in_words(result.risks, result.comparisons, "model", names, Units())
    if result.compares_methods and result.methods["method"].nunique() > 1:  # type: ignore[index]
        names = _method_names(result)
        found["method"] = best_in_words(
            result.methods, result.method_comparisons, "method", names, Units()
        )
    return found


def _method_names(result: Assessment) -> dict[str, str]:
    columns = result.table.columns
    return {
        method: f"{method} {WARNED}" if any(columns[name].warnings for name in own) else method
        for method, own in result.members.items()
    }


def _ranks(ranks: pd.Series) -> str:
    """Such as ``#2, #4-7``."""
    numbers = np.unique(ranks)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    texts = [f"#{run[0]}" if len(run) == 1 else f"#{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(texts[:3] + (["…"] if texts[3:] else []))


def _standing(pairs: pd.DataFrame) -> str:
    """How one stands against those ranked below it, which ``pairs`` has."""
    beaten = pairs["verdict"] == BETTER
    parts = {"better than": pairs["rank_b"][beaten], "cannot tell from": pairs["rank_b"][~beaten]}
    return "; ".join(f"{text} {_ranks(ranks)}" for text, ranks in parts.items() if len(ranks))


def _ranking(
    values: pd.DataFrame,
    pairs: pd.DataFrame,
    kind: str,
    names: dict[str, str],
    cohorts: list[list[str]],
    top: int,
) -> list[TextTable]:
    tables, listed = [], shortlist(values, pairs, kind)
    by_risk = dict(list(pairs.groupby("risk", sort=False)))
    for number, cohort in enumerate(cohorts, start=1):
        for risk, own in values[values[kind].isin(cohort)].groupby("risk", sort=False):
            write, best = number_format(own["value"]), set(listed[kind][listed["risk"] == risk])
            own = own.assign(rank=own["value"].rank(method="min")).sort_values(
                "value", kind="stable"
            )
            rivals = by_risk.get(risk, pairs)
            below = rivals.groupby(f"{kind}_a").indices
            title = risk if len(cohorts) == 1 else f"{risk}, set {number}"
            table = TextTable(title, ["rank", kind, "value", "lower", "upper", ""], [])
            for r, row in enumerate(own.head(top).to_dict("records")):
                flag = row.get("note", "").partition(":")[0].replace("cannot tell", "no interval")
                standing = _standing(rivals.iloc[below.get(row[kind], [])])
                remarks = "; ".join(filter(None, [standing, flag.replace("approximate", "")]))
                numbers = [write(row[key]) for key in ("value", "lower", "upper")]
                table.rows.append([f"#{row['rank']:.0f}", names[row[kind]], *numbers, remarks])
                if row[kind] in best and not best >= set(cohort):
                    table.best |= {(r, 1), (r, 2)}
            tables.append(table)
    return tables


def by_risk(result: Assessment, top: int) -> list[TextTable]:
    """A table for each risk, with its ``top`` models."""
    names = {name: _name(result, name) for name in result.table.columns}
    return _ranking(result.risks, result.comparisons, "model", names, result.table.cohorts(), top)


def by_method(result: Assessment, top: int) -> list[TextTable]:
    assert result.methods is not None
    cohorts: dict[frozenset[str], list[str]] = {}
    for method, own in result.members.items():
        shared = frozenset(result.table.columns[name].examples.identity for name in own)
        cohorts.setdefault(shared, []).append(method)
    names = {m: f"{text} ({len(result.members[m])})" for m, text in _method_names(result).items()}
    tables = _ranking(
        result.methods, result.method_comparisons, "method", names, [*cohorts.values()], top
    )
    for table in tables:
        table.header[1] = "method (seeds)"
    return tables


def _by_first_risk(result: Assessment) -> list[str]:
    first = result.risks[result.risks["risk"] == result.risks["risk"].iloc[0]]
    return list(first.sort_values("value", kind="stable")["model"])


def overview(result: Assessment, top: int) -> TextTable | None:
    """The accuracies, if there are any and the loss does not already say them."""
    columns = {n: c for n, c in result.table.columns.items() if c.accuracy is not None}
    worst = {name: column.worst_group_accuracy() for name, column in columns.items()}
    has_groups = any(share is not None for share in worst.values())
    if not columns or (result.table.loss == "zero_one" and len(columns) > 4 and not has_groups):
        return None
    ranked = sorted(columns, key=lambda name: -float(columns[name].accuracy or 0))
    rows = [
        [_name(result, n), f"{len(columns[n].losses):,}", f"{columns[n].accuracy:.2%}"]
        for n in ranked[:top]
    ]
    cut = f", the best {top} of {len(ranked)}" if ranked[top:] else ""
    header = ["model", "examples", "accuracy"]
    if has_groups:
        header.append(WORST_GROUP)
        for name, row in zip(ranked, rows, strict=False):
            row.append("" if worst[name] is None else f"{worst[name]:.2%}")
    return TextTable(f"Accuracy{cut}", header, rows)


_SHARES = {
    "accuracy": "Accuracy",
    "false_negative": "False negatives, among the truly positive,",
    "false_positive": "False positives, among the truly negative,",
}


def by_group(result: Assessment, groups: int, models: int, ends: bool = False) -> list[TextTable]:
    """The worst ``groups`` against the best ``models``: the first risk, then the rates."""
    if (frame := result.tail.get("groups")) is None:
        return []
    risks = [
        key
        for key in frame.columns[3:]
        if key not in _SHARES and not key.endswith(("_lower", "_upper"))
    ]
    if not risks:
        return []
    risk = "mean" if "mean" in risks else risks[0]
    ranked = [name for name in _by_first_risk(result) if name in set(frame["model"])]
    shown = ranked[:models]
    order = frame.groupby("group")[risk].mean().sort_values(ascending=False, kind="stable").index
    cells, sizes = frame.set_index(["group", "model"]), frame.groupby("group")["examples"].max()
    pairs, write = result.group_comparisons, number_format(frame[risk], 3)
    beaten = set()
    if pairs is not None:
        won = pairs[(pairs["risk"] == risk) & (pairs["verdict"] == BETTER)]
        beaten = set(zip(won["group"], won["model_b"], strict=True))
    cut = f", the worst {groups} of {len(order):,}" if len(order) > groups else ""
    cut += f", for the best {models} of {len(ranked)} models" if ranked[models:] else ""
    header = ["group", "examples", *(_name(result, name) for name in shown)]
    own = TextTable(f"{risk} by group{cut}", header, [])
    shares = {
        key: TextTable(f"{title} by group{cut}", header, []) for key, title in _SHARES.items()
    }
    contested = {group for group, _ in beaten}
    for r, group in enumerate(order[:groups]):
        rows = cells.loc[group].reindex(shown)
        texts = [write(value) for value in rows[risk]]
        if f"{risk}_upper" in rows and (ends or len(shown) <= 2):
            limits = zip(texts, rows[f"{risk}_lower"], rows[f"{risk}_upper"], strict=True)
            texts = [f"{t} [{write(a)}, {write(b)}]" if np.isfinite(b) else t for t, a, b in limits]
        own.rows.append([group, f"{sizes[group]:,}", *texts])
        own.best |= {
            (r, c)
            for c, name in enumerate(shown, 2)
            if group in contested and (group, name) not in beaten
        }
        for key in shares.keys() & set(rows):
            texts = ["" if np.isnan(share) else f"{share:.1%}" for share in rows[key]]
            shares[key].rows.append([group, f"{sizes[group]:,}", *texts])
    return [table for table in (own, *shares.values()) if table.rows]


def worst_examples(result: Assessment, models: int, count: int) -> list[TextTable]:
    """The largest losses of the best ``models``."""
    tables, worst = [], result.tail["worst"]
    for name in _by_first_risk(result)[:models]:
        own = worst[worst["model"] == name].head(count).drop(columns=["model", "rank"])
        own = own[[name for name in own if name in OWN_COLUMNS]]
        own = own.dropna(axis=1, how="all").drop(columns=["class"], errors="ignore")
        texts = [
            [*map(number_format(cells), cells)] if cells.dtype.kind == "f" else [*map(str, cells)]
            for _, cells in own.items()
        ]
        tables.append(TextTable(name, list(own), [list(row) for row in zip(*texts, strict=True)]))
    return tables
