"""The doubt that one "model" is several, for predictions and for losses alike."""

from collections.abc import Sequence

from riskrun.errors import listing
from riskrun.evaluation.checks.doubts import DataWarning


def several_models(source: str, crossed: Sequence[str]) -> DataWarning | None:
    """``crossed`` names the columns in which each value has every example."""
    if not crossed:
        return None
    fix = f"set model={crossed[0]}" if len(crossed) == 1 else "join them in a column for model="
    return DataWarning(
        f"{source} has every example once for each {listing(crossed)}, so it may pool several "
        "models as one",
        f"If those are models, {fix}. If they are one model's repeats, set "
        f"'drop=[{','.join(crossed)}]'.",
    )
