"""Several models' rows in one order of the examples, as a loss table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from riskrun.errors import InputError, listing
from riskrun.evaluation import checks
from riskrun.evaluation.checks.examples import appended
from riskrun.evaluation.files import matching
from riskrun.evaluation.files.model_rows import ModelRows
from riskrun.evaluation.loss_table import Examples, LossTable, ModelLosses
from riskrun.keys.assessment import LossFileKeys
from riskrun.progress import log

Models = dict[str, ModelRows]

#: What must be the same in every row of one example, and its name in a message.
_SHARED = {"groups": "group", "classes": "label", "weights": "weight"}
#: The share of their examples that different tasks may have in common, as MMLU's subjects do.
_CHANCE_OVERLAP = 0.1


def _tasks(rows: ModelRows) -> list[str]:
    return list(pd.unique(rows.facts.get("tasks", np.empty(0))))


def _within_tasks(models: Models) -> Models:
    """With several tasks, an id is taken within its task, and the tasks are the groups."""
    tasks = dict.fromkeys(task for rows in models.values() for task in _tasks(rows))
    if len(tasks) < 2:
        return models
    if all(len(_tasks(rows)) == 1 and rows.documents for rows in models.values()):
        log.warning("The models ran different tasks, which count as one: %s.", listing(tasks, 4))
        return models  # their documents will show whether they are one
    found = {}
    for name, rows in models.items():
        facts = dict(rows.facts)
        if "tasks" in facts:
            facts.setdefault("groups", facts["tasks"])
            if "ids" in facts:
                facts["ids"] = np.char.add(np.char.add(facts["tasks"], "/"), facts["ids"])
        found[name] = replace(rows, facts=facts)
    return found


def _averaged(name: str, rows: ModelRows) -> ModelRows:
    fields = _SHARED | {"clusters": "cluster"}
    facts = {what: rows.facts.get(field) for field, what in fields.items()}
    codes, first = matching.same_ids(rows.facts["ids"], facts | rows.documents, name)
    means = np.bincount(codes, rows.losses) / np.bincount(codes)
    columns = rows.others.columns.items()
    steady = {name: cells for name, cells in columns if (cells == cells[first][codes]).all()}
    rows = replace(rows, others=replace(rows.others, columns=steady))
    return replace(rows.take(first), losses=means, boolean=False)


def _order(rows: ModelRows, name: str, first: ModelRows, other: str) -> np.ndarray:
    """For each of the ``first`` model's examples, its place in ``rows``."""
    if "ids" in rows.facts:
        return matching.match_ids(first.facts["ids"], rows.facts["ids"], name, other)
    order = matching.match_positions(len(first.losses), len(rows.losses), name, other)
    column = None if rows.others is first.others else checks.better_id(first.others, rows.others)
    if column is None or column not in rows.others.columns:
        return order
    log.info("%s and %s are matched by %s, as their rows' orders differ.", name, other, column)
    wanted, own = (x.others.columns[column].astype(str) for x in (first, rows))
    return matching.match_ids(wanted, own, name, other)


def _check_documents(name: str, rows: ModelRows, seen: dict[str, tuple[str, np.ndarray]]) -> None:
    """``seen`` has the first model's digests of each kind."""
    for what, digests in rows.documents.items():
        other, theirs = seen.setdefault(what, (name, digests))
        if (differ := digests != theirs).any():
            ids = rows.facts.get("ids", np.arange(1, len(digests) + 1))
            raise InputError(
                f"{name} and {other} disagree on the {what} of {differ.sum():,} of "
                f"{len(differ):,} examples ({listing(ids[differ], 3)}), so they were not asked the "
                f"same. Run them on the same data. If only the wording differs, 'drop=[{what}]' "
                "pairs them all the same."
            )


def _aligned(models: Models) -> tuple[Models, Examples, list[checks.DataWarning | None]]:
    """Every model's rows in one order, which the columns that they share must confirm."""
    leader = max(models, key=lambda name: "ids" in models[name].facts)
    first = models[leader]
    facts = {"ids": np.arange(1, len(first.losses) + 1)} | first.facts
    aligned, doubts, documents = {}, [], dict[str, tuple[str, np.ndarray]]()
    for name, rows in models.items():
        if rows.others is not first.others:  # or it is another column of the same rows
            rows = rows.take(_order(rows, name, first, leader))
            by_id = "ids" in rows.facts
            _check_documents(leader, first, documents)
            _check_documents(name, rows, documents)
            doubts.append(checks.same_examples(first.others, rows.others, by_id))
        for field in rows.facts.keys() - {"ids"}:
            differ = facts.setdefault(field, rows.facts[field]) != rows.facts[field]
            if field in _SHARED:
                matching.check_agreement(differ, _SHARED[field], facts["ids"], name, leader)
        aligned[name] = rows
    facts.pop("tasks", None)
    return aligned, Examples(**facts, described=first.described), doubts  # type: ignore[arg-type]


def _all_scored(models: Models, examples: Examples) -> tuple[Models, Examples, list[str]]:
    """Without the examples that a log has no score for, and a caveat that says so."""
    unscored = {name: np.isnan(rows.losses) for name, rows in models.items()}
    lacking = np.logical_or.reduce(list(unscored.values()))
    if not lacking.any():
        return models, examples, []
    if lacking.all():
        raise InputError("No example has a score from every model. Choose a metric with value=.")
    counts = listing((f"{name} {own.sum():,}" for name, own in unscored.items() if own.any()), 4)
    caveat = (
        f"{lacking.sum():,} of {len(lacking):,} examples lack a score ({counts}), and are left out "
        "for every model. The figures hold only for examples that get one."
    )
    log.warning("%s", caveat)
    kept = np.flatnonzero(~lacking)
    examples = replace(examples.take(kept), identity=examples.identity)
    return {name: rows.take(kept) for name, rows in models.items()}, examples, [caveat]


def _cluster_shared_documents(rows: ModelRows, examples: Examples) -> None:
    """Two tasks may put the same questions in two ways, and their rows are then dependent."""
    if len(_tasks(rows)) < 2 or not rows.documents or examples.dependent:
        return
    ((what, digests),) = rows.documents.items()
    pairs = pd.DataFrame({"task": rows.facts["tasks"], "digest": digests}).drop_duplicates()
    if (again := pairs["digest"].duplicated().sum()) > _CHANCE_OVERLAP * len(pairs):
        examples.clusters = digests
        log.warning(
            "%s examples recur in another task. They are resampled together, with no guarantee. "
            "Give one task's logs at a time, or set 'drop=[%s]' if they are different examples.",
            f"{again:,}",
            what,
        )


def _warn_of_shape(models: int, examples: int) -> None:
    if models > examples:
        log.warning(
            "There are more models (%d) than examples (%d). If the table is turned on its side, "
            "transpose it: it needs a row for each example.",
            models,
            examples,
        )


def _bound(models: Models, score_max: float) -> float | None:
    """Scores that are never negative have losses of at most ``score_max``."""
    fits = all(r.from_scores and not (r.losses > score_max).any() for r in models.values())
    return score_max if fits and score_max > 0 else None


def paired(models: Models, keys: LossFileKeys) -> LossTable:
    models, caveats = _within_tasks(models), []
    bound = _bound(models, keys.score_max)
    no_ids = np.arange(0)
    repeated = [n for n, r in models.items() if matching.has_repeats(r.facts.get("ids", no_ids))]
    if repeated and keys.id is not None:
        models = models | {name: _averaged(name, models[name]) for name in repeated}
        caveats.append(matching.AVERAGED.format(keys.id))
    models, examples, doubts = _aligned(models)
    models, examples, left_out = _all_scored(models, examples)
    if repeated and keys.id is None and examples.clusters is None:
        examples.clusters = examples.ids
        log.warning(
            "Ids repeat: %s rows have %s different ones. Rows with one id are not independent, "
            "so they are resampled together, with no guarantee. id=COLUMN averages them.",
            f"{len(examples.ids):,}",
            f"{len(set(examples.ids)):,}",
        )
    name, first = next(iter(models.items()))
    _cluster_shared_documents(first, examples)
    if not ("ids" in first.facts or examples.dependent or keys.drop):
        doubts.append(appended(name, first.losses, "values"))
    _warn_of_shape(len(models), len(examples.ids))
    columns = {name: ModelLosses(r.losses, examples, where=r.where) for name, r in models.items()}
    checks.heed(doubts, columns.values())
    binary = all(rows.boolean for rows in models.values())
    return LossTable(columns, 1.0 if binary else bound, caveats=caveats + left_out, binary=binary)
