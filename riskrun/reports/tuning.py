"""Choosing settings on the validation split, separately for each combination of the others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from riskrun.errors import InputError, listing, suggest
from riskrun.reports.collect import Run, by_setting, varied_keys
from riskrun.training.metrics import as_cost

#: The most values at an edge that a note names.
EDGES = 4
WIDEN = "Values beyond the edge may do better."


class Tuned(NamedTuple):
    """The runs that are left, and sentences that say how they were chosen."""

    runs: list[Run]
    notes: list[str]


def _check(done: Sequence[Run], keys: Sequence[str], varied: list[str]) -> None:
    for key in keys:
        if key not in varied:
            advice = suggest(key, varied) if varied else "They differ in no setting."
            raise InputError(
                f"tune={key}: these runs have no such setting to choose, beside their objective "
                f"and their seed. {advice}"
            )
    for run in done:
        if "val" not in run.splits:
            raise InputError(
                f"tune chooses on the val split, and {run.name} has none. Train with "
                "dataset.val_fraction=0.2."
            )


def _criterion(members: Sequence[Run], keys: Sequence[str]) -> str:
    """The figure that these runs select by, or else their objective."""
    if len({(run.loss, run.columns(False)["val"].examples.identity) for run in members}) > 1:
        raise InputError(
            f"tune={listing(keys)} changes the loss or the val examples, so the runs' risks are "
            "not comparable. Tune other settings."
        )
    selects = {run.settings.get("select") for run in members}
    name = selects.pop() if len(selects) == 1 else None
    return name if all(name in run.metrics for run in members) else "objective"  # type: ignore[return-value]


def _at_edges(best: Run, members: Sequence[Run], keys: Sequence[str], label: str) -> list[str]:
    """Of two values, either is at an edge. Nothing lies below 0."""
    found = []
    for key in keys:
        values = [run.settings.get(key) for run in members]
        grid = sorted({value for value in values if type(value) in (int, float)})  # type: ignore[type-var]
        if len(grid) > 2 and (value := best.settings.get(key)) and value in (grid[0], grid[-1]):
            side = "lower" if value == grid[0] else "upper"
            found.append(f"For {label}, {key}={value} lies at the {side} edge of its grid.")
    return found


def _edge_note(edges: Sequence[str]) -> list[str]:
    more = f" So do {len(edges) - EDGES} more." if edges[EDGES:] else ""
    return [f"Warning: {' '.join(edges[:EDGES])}{more} {WIDEN}"] if edges else []


def tune_runs(runs: Sequence[Run], keys: Sequence[str], selected: bool = True) -> Tuned:
    """Keep the values of ``keys`` with the lowest val risk, averaged over the seeds.

    A value with fewer finished seeds than another is passed over, since its others may have
    diverged. ``selected`` judges a run at its selected epoch, if it has one.
    """
    done = [run for run in runs if run.status == "done"]
    varied = [key for key in varied_keys(runs) if key != "seed"]
    _check(done, keys, varied)
    tuned = [key for key in varied if key in keys]
    kept, choices, edges, methods = [], [], [], by_setting(done, without=tuned)
    for label, members in methods.items():
        criterion, options = _criterion(members, keys), {}  # type: ignore[var-annotated]
        for run in members:
            values = [f"{key}={run.settings[key]}" for key in tuned if key in run.settings]
            options.setdefault(", ".join(values), []).append(run)

        def standing(own: list[Run], criterion: str = criterion) -> tuple[int, float]:
            risk = np.mean([run.final("val", [], selected)[criterion] for run in own])
            return -len(own), float(np.nan_to_num(as_cost(criterion, float(risk)), nan=np.inf))

        choice = min(options, key=lambda name: standing(options[name]))
        kept += [replace(run, chosen=[*run.chosen, *tuned]) for run in options[choice]]
        edges += _at_edges(options[choice][0], members, tuned, label)
        by = members[0].objective if criterion == "objective" else criterion
        if choice:
            whose = f" for {label}" if len(methods) > 1 else ""
            choices.append(f"{choice}{whose}" + ("" if by == label and whose else f", by {by}"))
    chosen = f"Chosen on val: {'; '.join(choices[:12])}{'; …' if choices[12:] else ''}."
    return Tuned(kept, [chosen, *_edge_note(edges)])


def search_notes(runs: Sequence[Run]) -> list[str]:
    """What a report says of runs whose settings a search chose."""
    searched = [run for run in runs if run.searched_in and run.status == "done"]
    if not (keys := dict.fromkeys(key for run in searched for key in run.chosen)):
        return []
    edges = dict.fromkeys(edge for run in searched for edge in run.edges)
    return [f"A search chose {listing(keys)} on val; see trials.csv.", *_edge_note([*edges])]
