"""The keys of ``assess`` and ``complexity``."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from riskrun.errors import InputError
from riskrun.keys.control import DecisionKeys
from riskrun.keys.data import Cuts, ReadKeys
from riskrun.options import (
    Check,
    Count,
    Natural,
    Options,
    Positive,
    Probability,
    Share,
    WhichModel,
    key,
)

Resamples = Annotated[int, Check(lambda x: 100 <= x <= 100_000, "between 100 and 100000")]
Tokens = Annotated[int, Check(lambda x: x >= 2, "a whole number of at least 2")]


@dataclass(kw_only=True)
class Confidence(Options):
    """How sure the intervals must be, and what is known about the losses."""

    delta: Probability = key(0.05, "the chance that any interval fails")
    loss_bound: Positive | None = key(None, "D, a limit on the loss that is known beforehand")
    clip: bool = key(False, "clip the losses to [0, D]")
    candidates: Count | None = key(None, "how many models were looked at on these examples")
    seed: Natural = key(0, "of the random draws")


@dataclass(kw_only=True)
class AssessSettings(DecisionKeys, Confidence):
    method: Literal["band", "dkw", "theorem", "bootstrap"] | None = key(
        None, "band (the default with D and independent rows), dkw, theorem or bootstrap"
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
class ExampleKeys(ReadKeys):
    """The columns that describe the examples, in any file."""

    id: str | None = key(None, "the column that tells the examples apart", literal=True)
    model: str | None = key(None, "the column that names each row's model", literal=True)
    drop: list[str] | None = key(None, "columns to ignore", literal=True)
    weight: str | None = key(None, "a column of sample weights", literal=True)
    group: str | list[str] | None = key(
        None, "a column of groups to report on, or a list of columns to combine", literal=True
    )
    cluster: str | None = key(None, "resample together the rows that share it", literal=True)
    time: str | None = key(None, "resample blocks of time: a column, or order", literal=True)
    cuts: Cuts = key("auto", "where to cut a group column of numbers into ranges; true, or false")


@dataclass(kw_only=True)
class LossFileKeys(ExampleKeys):
    losses: Path | list[Path] | None = key(
        None, "a table, .npy, .npz or a tool's log; or a file for each model, as a list or a folder"
    )
    scores: Path | list[Path] | None = key(None, "the same, where higher is better")
    score_max: float = key(1.0, "the best possible score; the loss is score_max minus the score")
    columns: list[str] | None = key(None, "the columns that are models", literal=True)
    value: str | None = key(None, "the column of losses or scores", literal=True)
    filter: str | None = key(None, "the answer filter, or the reducer of epochs", literal=True)
    higher_is_better: bool | None = key(None, "overrules what a log says of its metric")


@dataclass(kw_only=True)
class ClassOrder(Options):
    classes: Path | list[str] | None = key(
        None, "the classes in the order of a model's outputs: a list, or a file with one a line"
    )

    def __post_init__(self) -> None:
        given = self.classes
        if isinstance(given, Iterable) and not isinstance(given, str):  # such as model.classes_
            self.classes = [*map(str, given.tolist() if hasattr(given, "tolist") else given)]
        super().__post_init__()


@dataclass(kw_only=True)
class PredictionKeys(ClassOrder, ExampleKeys):
    predictions: Path | list[Path] | None = key(
        None, "a file for each model: one, a list, or a folder"
    )
    truth: Path | None = key(None, "a table with the targets and groups, if the files lack them")
    target: str | None = key(None, "the column of true classes or values", literal=True)
    prediction: str | None = key(None, "the column of predicted classes or values", literal=True)
    probability: str | None = key(
        None, "the column of the predicted class's probability", literal=True
    )


@dataclass(kw_only=True)
class Tuning(Options):
    tune: list[str] | None = key(None, "settings to choose on val, as in 'tune=[lr]'", literal=True)


@dataclass(kw_only=True)
class Choice(Tuning, WhichModel):
    """Which runs, which of their models, and on which of their splits."""

    split: Literal["test", "val", "train"] = key("test", "test, val or train")
    weighted: bool = key(True, "weigh the examples as each run did")


@dataclass(kw_only=True)
class OtherLoss(Options):
    loss: Any = key(
        "auto", "the loss of predictions, or another than the models' own, such as zero_one"
    )


@dataclass(kw_only=True)
class LineupKeys(ClassOrder):
    """Which pretrained models to run, and how much of an image or a text they see."""

    models: list[str] | None = key(
        None, "torchvision or timm/ names; for texts, Hugging Face names or folders", literal=True
    )
    weights: list[Path] | None = key(None, "local files in the same order, or their folder")
    resize: Count | None = key(None, "the shorter side, in place of each model's own")
    crop: Count | None = key(None, "the central square, in place of each model's own")
    context: Tokens | None = key(None, "the tokens that a language model sees; its own, up to 2048")


@dataclass(kw_only=True)
class AssessedExamples(ReadKeys):
    """What pretrained models are run on, and the columns of a table that describes it."""

    prefix = "dataset."

    test_size: Count | None = key(None, "a random subset of the images or texts")
    seed: Natural = key(0, "picks that subset")
    split: str | None = key(None, "a column of splits: only test is assessed", literal=True)
    group: str | list[str] | None = key(
        None, "a column of groups, or a list of columns to combine", literal=True
    )
    weight: str | None = key(None, "a column of sample weights", literal=True)
    cluster: str | None = key(None, "resample together the rows that share it", literal=True)
    cuts: Cuts = key("auto", "where to cut a group column of numbers into ranges; true, or false")


@dataclass(kw_only=True)
class AssessedImages(AssessedExamples):
    root: Path | None = key(None, "the images, of dataset=imagenet_val or dataset=image_folder")
    metadata: Path | None = key(None, "a table with a row for each image")
    file: str | None = key(None, "its column of paths below dataset.root", literal=True)
    target: str | None = key(None, "its column of classes", literal=True)


@dataclass(kw_only=True)
class TextKeys(AssessedExamples):
    path: Path | None = key(None, "the file of dataset=table, for language models")
    text: str | None = key(None, "its column of texts", literal=True)
