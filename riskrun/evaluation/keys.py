"""The keys that say what to evaluate: which files and columns, which runs, which models."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from riskrun.data.keys import Cuts, ReadKeys
from riskrun.errors import InputError
from riskrun.options import Check, Count, Options, WhichModel, key

Tokens = Annotated[int, Check(lambda x: x >= 2, "a whole number of at least 2")]


@dataclass(kw_only=True)
class ExampleKeys(ReadKeys):
    """The columns that describe the examples, in any file."""

    id: str | None = key(None, "the column that identifies each example", literal=True)
    model: str | None = key(None, "the column that names each row's model", literal=True)
    drop: list[str] | None = key(None, "columns to ignore", literal=True)
    weight: str | None = key(None, "a column of sample weights", literal=True)
    group: str | list[str] | None = key(
        None, "a column of groups to report on, or a list of columns to combine", literal=True
    )
    cluster: str | None = key(
        None, "a column of clusters, whose rows are resampled together", literal=True
    )
    time: str | None = key(
        None, "a column of times, or order: rows are resampled in blocks of time", literal=True
    )
    cuts: Cuts = key("auto", "where to cut a group column of numbers into ranges; true, or false")


@dataclass(kw_only=True)
class LossFileKeys(ExampleKeys):
    """Files of per-example losses or scores."""

    losses: Path | list[Path] | None = key(
        None, "a table, .npy, .npz or a tool's log; or a file for each model, as a list or a folder"
    )
    scores: Path | list[Path] | None = key(None, "files as for losses, where higher is better")
    score_max: float = key(1.0, "the best possible score; the loss is score_max minus the score")
    columns: list[str] | None = key(None, "the columns that are models", literal=True)
    value: str | None = key(None, "the column of losses or scores", literal=True)
    filter: str | None = key(None, "a log's answer filter, or its reducer of epochs", literal=True)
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
    """Files of predictions, and the targets that go with them."""

    predictions: Path | list[Path] | None = key(
        None, "a file of predictions for each model: one, a list, or a folder"
    )
    truth: Path | None = key(None, "a table with the targets and groups, if the files lack them")
    target: str | None = key(None, "the column of true classes or values", literal=True)
    prediction: str | None = key(None, "the column of predicted classes or values", literal=True)
    probability: str | None = key(
        None, "the column of the predicted class's probability", literal=True
    )
    numeric: list[str] | None = key(
        None, "a target whose amounts look like gaps, as -999 does", literal=True
    )


@dataclass(kw_only=True)
class NewData(Options):
    data: Path | None = key(None, "new labelled rows or images; with a file, a later one like it")


@dataclass(kw_only=True)
class SeenKeys(Options):
    keep_seen: bool = key(False, "keep the rows of data that a model was fitted or selected on")

    @classmethod
    def beside(cls, data: Any, keys: Mapping[str, Any]) -> "SeenKeys":
        if (own := cls.pick(keys)).keep_seen and data is None:
            raise InputError("keep_seen is for the rows of data=. Give those, or leave it out.")
        return own


@dataclass(kw_only=True)
class TuneKeys(Options):
    tune: list[str] | None = key(None, "settings to choose on val, as in 'tune=[lr]'", literal=True)


@dataclass(kw_only=True)
class RunKeys(TuneKeys, WhichModel):
    """Which runs, which of their models, and on which of their splits."""

    split: Literal["test", "val", "train"] = key("test", "the split to assess: test, val or train")
    weighted: bool = key(True, "weight the examples as each run did")


@dataclass(kw_only=True)
class PretrainedKeys(ClassOrder):
    """Which pretrained models to run, and how much of an image or a text they see."""

    models: list[str] | None = key(
        None, "torchvision or timm/ names; for texts, Hugging Face names or folders", literal=True
    )
    weights: list[Path] | None = key(None, "a file of weights for each model, or their folder")
    resize: Count | None = key(None, "an image's shorter side, in place of each model's own")
    crop: Count | None = key(None, "the central square's side, in place of each model's own")
    context: Tokens | None = key(None, "the tokens that a language model sees; its own, up to 2048")
