"""What reports call a run: its method, its dataset, and the two together, which are its *setting*.

A label has only what tells a run from the others. Each function gives one label for each of its
``runs``, in their order. Runs get the same setting only if they are repeats of each other.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from riskrun.options import as_typed
from riskrun.runs.configuration import differing
from riskrun.runs.parts import KINDS

if TYPE_CHECKING:
    from riskrun.evaluation.summaries import RunSummary

T = TypeVar("T")
#: The keys that say where a run's data lies.
DATA_KEYS = ("dataset.path", "dataset.test_path", "dataset.root", "dataset.metadata")
#: The keys of a dataset that say how a method uses its examples, and not which they are.
#: Where one of them changes the test examples, :func:`_with_examples` notices.
_OF_METHOD = {
    f"dataset.{name}"
    for names in (
        ("columns", "drop", "keep", "categorical", "numeric", "dates", "text", "group", "cuts"),
        ("crop", "flip", "image_size", "max_tokens", "min_rows", "val_fraction"),
        ("infer", "memory_gb", "url", "stored_format"),
    )
    for name in names
}
#: The keys that make a variant of any dataset. Unlike ``target``, they do not go without saying.
_VARIANTS = ("dataset.imbalance", "dataset.label_noise", "dataset.train_size")


def grouped(labels: Iterable[str], items: Iterable[T]) -> dict[str, list[T]]:
    """The ``items`` by their ``labels``."""
    groups: dict[str, list[T]] = {}
    for label, item in zip(labels, items, strict=True):
        groups.setdefault(label, []).append(item)
    return groups


def varied_keys(runs: Sequence[RunSummary]) -> list[str]:
    """The keys in which the runs differ, apart from their objectives."""
    return differing([run.settings for run in runs if run.settings])


def assignments(run: RunSummary, keys: Sequence[str]) -> list[str]:
    return [f"{key}={run.settings[key]}" for key in keys if key in run.settings]


def _is_of_dataset(key: str) -> bool:
    return key.partition(".")[0] == "dataset" and key not in _OF_METHOD


def setting_labels(runs: Sequence[RunSummary], ignored: Collection[str] = ()) -> list[str]:
    """Such as ``cvar_0.1, lr=0.3``. They do not tell apart the values of the ``ignored`` keys."""
    datasets = dataset_labels(runs, ignored)
    is_mixed = len(set(datasets)) > 1
    shown = [x if is_mixed and run.method else "" for x, run in zip(datasets, runs, strict=True)]
    labels = [*map(_joined, zip(method_labels(runs, shown, ignored), shown, strict=True))]
    return labels if ignored else _with_examples(runs, labels)


def method_labels(
    runs: Sequence[RunSummary], datasets: Sequence[str], ignored: Collection[str] = ()
) -> list[str]:
    """A run's name or else its objective, and the keys that vary under that name on one dataset.

    So a method may have its own learning rate on each of the runs' ``datasets``.
    """
    labels = [""] * len(runs)
    namesakes = grouped((run.method for run in runs), range(len(runs)))
    for name, places in namesakes.items():
        own = [runs[k] for k in places]
        rivals = list(grouped((datasets[k] for k in places), own).values())
        varied = {key for each in rivals for key in varied_keys(each)} - {"seed", *ignored}
        if all(run.settings.get("select") in (run.objective, "auto") for run in own):
            varied.discard("select")
        keys = [key for key in varied_keys(own) if key in varied]
        objectives = [{run.objective for run in each} for each in (rivals if name else [own])]
        for k, run in zip(places, own, strict=True):
            parts = assignments(run, keys)
            is_told = (name or parts) and max(map(len, objectives)) == 1
            label = _joined([name, "" if is_told else run.objective, *parts])
            labels[k] = f"{label} (unnamed)" if not name and label in namesakes else label
    return labels


def dataset_labels(runs: Sequence[RunSummary], ignored: Collection[str] = ()) -> list[str]:
    """Such as ``concrete`` or ``imbalance=100``: where the data is from, and which variant."""
    texts = [
        {k.removeprefix("dataset."): as_typed(x) for k, x in run.settings.items() if x is not None}
        for run in runs
    ]
    for key in DATA_KEYS:
        names = _short_names({run.settings.get(key) or "" for run in runs})
        for run, own in zip(runs, texts, strict=True):
            own[key.removeprefix("dataset.")] = names[run.settings.get(key) or ""]

    sources = [*map(_source, runs, texts)]
    variants = [key for key in varied_keys(runs) if key in _VARIANTS]
    keys = {
        source: [
            key.removeprefix("dataset.")
            for key in dict.fromkeys([*varied_keys(own), *variants])
            if _is_of_dataset(key) and key not in ignored
        ]
        for source, own in grouped(sources, runs).items()
    }
    labels = []
    for source, own in zip(sources, texts, strict=True):
        parts = [f"{key}={own[key]}" for key in keys[source] if own.get(key)]
        labels.append(_joined(parts if parts and len(keys) == 1 else [source, *parts]))
    return labels if ignored else _with_examples(runs, labels)


def _source(run: RunSummary, texts: dict[str, str]) -> str:
    """The name of a run's file or folder, or else the kind of its dataset."""
    kind = run.settings.get("dataset") or run.settings.get("dataset._target_", "")
    is_own = kind not in KINDS["dataset"] or kind in ("table", "image_folder")
    return (is_own and (texts["path"] or texts["root"])) or kind


def _short_names(paths: set[str]) -> dict[str, str]:
    """For each path, the shortest form that tells them all apart."""
    forms = [
        {path: Path(str(path)).name.partition(".")[0] for path in paths},
        {path: Path(str(path)).name for path in paths},
        {path: "/".join(Path(str(path)).parts[-2:]) for path in paths},
        {path: str(path) for path in paths},
    ]
    return next(names for names in forms if len(set(names.values())) == len(paths))


def _with_examples(runs: Sequence[RunSummary], labels: list[str]) -> list[str]:
    """Tell apart runs of one label that have other test examples, as after a file was edited.

    A user's own code may draw the examples anew for each seed, and those runs are still repeats.
    """
    labels = list(labels)
    for label, places in grouped(labels, range(len(runs))).items():
        tests = {k: x.examples.identity for k in places if (x := runs[k].losses().get("test"))}
        draws = {(runs[k].settings.get("seed"), identity) for k, identity in tests.items()}
        is_own = runs[places[0]].settings.get("dataset") not in KINDS["dataset"]
        versions = list(dict.fromkeys(tests.values()))
        if len(versions) > 1 and not (is_own and len(draws) == len(dict(draws))):
            for k in places:
                labels[k] = f"{label}, test set {versions.index(tests.get(k, versions[0])) + 1}"
    return labels


def _joined(parts: Iterable[str]) -> str:
    return ", ".join(filter(None, parts))
