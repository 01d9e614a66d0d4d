"""The keys of the datasets, and of reading a file. This module imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from riskrun.errors import InputError
from riskrun.options import AtLeastOne, Check, Count, Fraction, Natural, NonNegative, Options, key

Decimal = Literal["auto", "point", "comma"]
Quotes = Literal["auto", "doubled", "backslash", "none"]
Cuts = Literal["auto"] | bool | list[float]
FoldCount = Annotated[int, Check(lambda x: x >= 2, "a whole number of at least 2")]
#: By default, no name or value that is saved with a model stems from fewer training rows.
MIN_ROWS = 5
CIFAR10_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"


@dataclass(kw_only=True)
class ReadKeys(Options):
    """Keys that override the reader's guesses about a file, in every command that reads one."""

    #: Whether a row is kept even if it is empty, or could be a comment or a total.
    keeps_rows: ClassVar[bool] = False

    decimal: Decimal = key("auto", "the decimal mark, point or comma, if the file is ambiguous")
    header: Literal["auto"] | bool = key("auto", "whether the first row names the columns")
    sheet: str | None = key(None, "a workbook's sheet, by name or number from 1", literal=True)
    delimiter: str | None = key(None, "one character, or tab or space", literal=True)
    quotes: Quotes = key("auto", "how a quote in a cell is escaped: doubled, backslash or none")
    encoding: str | None = key(None, "a text file's encoding, such as cp1250", literal=True)
    skip: Natural | None = key(None, "how many lines to skip above the table")
    footer: Natural | None = key(None, "how many rows below the table are not data")
    missing: list[str] | None = key(
        None, "the spellings of a missing value, in place of the usual ones", literal=True
    )
    keep: list[str] | None = key(None, "columns to use although they look like ids", literal=True)
    dates: list[str] | None = key(None, "columns to read as dates", literal=True)
    day_first: bool | None = key(None, "whether 03/04/2020 is the 3rd of April")


@dataclass(kw_only=True)
class InputKeys(ReadKeys):
    """For the input of ``predict``, whose rows must line up with the predictions."""

    keeps_rows: ClassVar[bool] = True


@dataclass(kw_only=True)
class SourceKeys(Options):
    """The keys of every dataset. The splits depend on this ``seed``, and not on the run's."""

    prefix = "dataset."

    seed: Natural = key(0, "the random seed of the splits and subsets")
    train_size: Count | None = key(None, "a random subset of the training examples")
    test_size: Count | None = key(None, "a random subset of the test examples")
    val_fraction: Fraction | None = key(
        None,
        "the share of the training examples held out as val; by default 0.15 for mlp, trees, "
        "select or patience, and else 0",
    )
    label_noise: Fraction = key(0.0, "the share of training examples that get another class")
    imbalance: AtLeastOne = key(
        1.0, "make the training classes long-tailed: the last is this much rarer"
    )


@dataclass(kw_only=True)
class FoldKeys(SourceKeys):
    """Cross-validation. If a user's ``_target_`` has parameters of these names, it gets them."""

    folds: FoldCount | None = key(None, "cross-validate: a job for each fold, with pooled figures")
    fold: Natural | None = key(None, "run only this fold, counted from 0")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fold is not None and self.folds is None:
            raise InputError("dataset.fold needs the number of folds, as in dataset.folds=5.")
        if self.fold is not None and self.folds is not None and self.fold >= self.folds:
            raise InputError(
                f"dataset.fold={self.fold} is not valid: the folds count from 0 to "
                f"{self.folds - 1}."
            )


@dataclass(kw_only=True)
class GroupKeys(FoldKeys):
    """The keys of every built-in dataset. A user's own dataset returns its groups itself."""

    group: str | list[str] | None = key(
        None, "the groups: a column, a list of columns, or class for images", literal=True
    )


@dataclass(kw_only=True)
class PoolKeys(SourceKeys):
    """The keys of a dataset that may come as one pool, without a test split."""

    test_fraction: Fraction = key(0.2, "the share held out as test, if there is no test set")


@dataclass(kw_only=True)
class ColumnKeys(ReadKeys, GroupKeys):
    """The columns that say what each example is, in a table of inputs or of images."""

    prefix = "dataset."

    target: str | None = key(None, "the column to predict", literal=True)
    task: Literal["auto", "classification", "regression"] = key(
        "auto", "classification or regression; auto decides by the target's values"
    )
    split: str | None = key(None, "a column of train, val or test, or 0, 1 or 2", literal=True)
    weight: str | None = key(None, "a column of sample weights", literal=True)
    cluster: str | None = key(None, "rows that share this column stay together", literal=True)
    numeric: list[str] | None = key(
        None, "amounts that look like codes, dates or gaps", literal=True
    )
    infer: bool = key(True, "find split, cluster, time and copies; false for independent rows")
    cuts: Cuts = key("auto", "where to cut a group column of numbers into ranges; true, or false")


@dataclass(kw_only=True)
class TableKeys(ColumnKeys, PoolKeys):
    path: Path | None = key(None, "the table's file", resumable=True)
    test_path: Path | None = key(None, "a test file, in place of test_fraction", resumable=True)
    columns: list[str] | None = key(None, "the only columns to use as inputs", literal=True)
    drop: list[str] | None = key(None, "columns to leave out", literal=True)
    categorical: list[str] | None = key(None, "columns of numbers that are codes", literal=True)
    time: str | None = key(None, "hold out the latest rows, by a column or by order", literal=True)
    text: str | list[str] | None = key(None, "a column of free text, or a list", literal=True)
    max_tokens: Count | None = key(None, "the most tokens, or words, to read of each text")
    min_rows: Count = key(
        MIN_ROWS, "the fewest training rows behind any category, word or leaf that is saved"
    )


@dataclass(kw_only=True)
class PictureKeys(GroupKeys):
    root: Path | None = key(None, "the folder that holds the images", resumable=True)
    crop: bool | Natural = key(
        False, "augment by random shifts of up to this many pixels; true for an eighth"
    )
    flip: bool = key(False, "augment by random mirroring")


@dataclass(kw_only=True)
class ImageKeys(PictureKeys, PoolKeys):
    image_size: Count | None = key(
        None, "the images' side in pixels; by default a zoo model's, or 64"
    )
    memory_gb: NonNegative = key(2.0, "stream the images if their pixels take more gigabytes")


@dataclass(kw_only=True)
class MetadataKeys(ColumnKeys):
    metadata: Path | None = key(None, "a table with a row for each image", resumable=True)
    file: str | None = key(None, "that table's column of paths below dataset.root", literal=True)

    @property
    def names_columns(self) -> bool:
        """Whether the images are to be found by a table, and not by their folders."""
        named = (self.metadata, self.file, self.target, self.split, self.weight, self.cluster)
        return any(value is not None for value in named)


@dataclass(kw_only=True)
class ImageNetKeys(ImageKeys):
    test_fraction: Fraction = key(0.5, "the share held out as test")


@dataclass(kw_only=True)
class Cifar10Keys(PictureKeys):
    url: str = key(CIFAR10_URL, "where to download CIFAR-10", literal=True, resumable=True)


@dataclass(kw_only=True)
class AssessedExamples(ReadKeys):
    """What pretrained models are run on, and the columns of a table that describes it."""

    prefix = "dataset."

    test_size: Count | None = key(None, "a random subset of the images or texts")
    seed: Natural = key(0, "the random seed of that subset")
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
    file: str | None = key(None, "that table's column of paths below dataset.root", literal=True)
    target: str | None = key(None, "that table's column of classes", literal=True)
    infer: bool = key(True, "find split and cluster in that table; false for independent images")


@dataclass(kw_only=True)
class TextKeys(AssessedExamples):
    path: Path | None = key(None, "the file of dataset=table, for language models")
    text: str | None = key(None, "that file's column of texts", literal=True)


#: Each dataset's keys, under the heading that the help gives them.
DATASET_KEYS: dict[str, type[Options]] = {
    "any dataset": GroupKeys,
    "dataset=table": TableKeys,
    "dataset=image_folder or imagenet_val": ImageKeys,
    "dataset=image_folder and a table of its images": MetadataKeys,
    "dataset=cifar10": Cifar10Keys,
}
