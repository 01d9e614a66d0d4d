"""Whether a dataset's configuration asks riskrun to cross-validate."""

from riskrun.runs.config import targets

FOLD_KEYS = ("folds", "fold")


def has_folds(dataset: targets.Spec) -> bool:
    """A user's target that takes ``folds`` or ``fold`` itself receives both."""
    if dataset.get("folds") is None or "_target_" not in dataset:
        return dataset.get("folds") is not None
    known = targets.parameters(targets.locate(dataset, "dataset"))
    return known is not None and not any(
        name in FOLD_KEYS or each.kind is each.VAR_KEYWORD for name, each in known.items()
    )
