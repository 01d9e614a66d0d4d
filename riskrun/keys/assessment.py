"""TRANSITION: these keys belong in analysis/keys.py and data/keys.py."""

from dataclasses import dataclass
from pathlib import Path

from riskrun.analysis.keys import ComplexityKeys as ComplexitySettings  # noqa: F401  # SHIM
from riskrun.analysis.keys import ConfidenceKeys as Confidence  # noqa: F401  # SHIM
from riskrun.analysis.keys import IntervalKeys
from riskrun.data.keys import Cuts, ReadKeys
from riskrun.evaluation.keys import ExampleKeys, LossFileKeys, PredictionKeys  # noqa: F401  # SHIM
from riskrun.evaluation.keys import RunKeys as Choice  # noqa: F401  # SHIM
from riskrun.evaluation.keys import TuneKeys as Tuning  # noqa: F401  # SHIM
from riskrun.options import Count, Natural, Share, key
from riskrun.training.settings import DecisionKeys


@dataclass(kw_only=True)
class AssessKeys(DecisionKeys, IntervalKeys):
    tail: Share = key(0.05, "the share of examples that counts as the tail")
    plots: bool = key(True, "draw the plots")


AssessSettings = AssessKeys  # SHIM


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
