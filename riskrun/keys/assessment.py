"""The keys of ``assess`` and ``complexity``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from riskrun.errors import InputError
from riskrun.keys.common import WhichModel
from riskrun.keys.data import ReadKeys
from riskrun.options import Count, Natural, Options, Positive, Probability, Rule, Share, key

Resamples = Annotated[int, Rule(lambda x: 100 <= x <= 100_000, "between 100 and 100000")]


@dataclass(kw_only=True)
class Confidence(Options):
    """How sure the intervals must be, and what is known about the losses."""

    delta: Probability = key(0.05, "the chance that any interval fails")
    loss_bound: Positive | None = key(None, "D, a limit on the loss that is known beforehand")
    clip: bool = key(False, "clip the losses to [0, D]")
    candidates: Count | None = key(None, "how many models were looked at on these examples")
    seed: Natural = key(0, "of the random draws")


@dataclass(kw_only=True)
class AssessSettings(Confidence):
    method: Literal["band", "dkw", "theorem", "bootstrap"] | None = key(
        None, "band (the default with D), dkw, theorem, or bootstrap (the default without)"
    )
    resamples: Resamples = key(1000, "of the bootstrap")
    tail: Share = key(0.05, "the share of examples that counts as the tail")
    plots: bool = key(True, "draw the plots")

    def resolve_method(self, own_bound: float | None) -> str:
        known = (self.loss_bound or own_bound) is not None
        if self.method not in (None, "bootstrap") and not known:
            raise InputError(
                f"method={self.method} needs loss_bound, a limit on the loss that is known "
                "beforehand; the largest loss seen is not one. Set loss_bound=D (with clip=true "
                "for an unbounded loss), or use method=bootstrap."
            )
        return self.method or ("band" if known else "bootstrap")


@dataclass(kw_only=True)
class ComplexitySettings(Confidence):
    draws: Count = key(1000, "of the random signs")
    width: Positive | None = key(None, "the wanted interval width; by default D/10")
    vc_dimension: Count | None = key(None, "of the model class, for 0/1 losses")
    lipschitz: Positive = key(1.0, "of a map applied to the losses, for the contraction bound")


@dataclass(kw_only=True)
class LossFileKeys(ReadKeys):
    losses: Path | None = key(None, "a table, .npy or .npz with a column for each model")
    columns: list[str] | None = key(None, "the columns that are models", literal=True)
    drop: list[str] | None = key(None, "columns that are not models", literal=True)
    weight: str | None = key(None, "a column of sample weights", literal=True)
    group: str | None = key(None, "a column of groups to report on", literal=True)


@dataclass(kw_only=True)
class Choice(WhichModel):
    """Which of a run's models, on which of its splits."""

    split: Literal["test", "val", "train"] = key("test", "test, val or train")


@dataclass(kw_only=True)
class OtherLoss(Options):
    loss: Any = key("auto", "another loss than the models' own, such as zero_one")


@dataclass(kw_only=True)
class LineupKeys(Options):
    """Which pretrained models to run, and on images of what size."""

    models: list[str] | None = key(None, "torchvision or timm/ names", literal=True)
    weights: list[Path] | None = key(None, "local files in the same order, or their folder")
    resize: Count | None = key(None, "the shorter side, in place of each model's own")
    crop: Count | None = key(None, "the central square, in place of each model's own")


@dataclass(kw_only=True)
class AssessedImages(Options):
    prefix = "dataset."

    root: Path | None = key(None, "the images, of dataset=imagenet_val or dataset=image_folder")
    test_size: Count | None = key(None, "a random subset of them")
    seed: Natural = key(0, "picks that subset")
