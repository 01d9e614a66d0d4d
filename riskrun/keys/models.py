"""The keys of the models and the losses."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from riskrun.errors import InputError, listing, suggest
from riskrun.options import Check, Count, Fraction, Options, Positive, Probability, key

Several = Annotated[int, Check(lambda x: 2 <= x <= 100_000, "a whole number from 2 to 100000")]
FoldCount = Annotated[int, Check(lambda x: 2 <= x <= 50, "a whole number from 2 to 50")]
Tilt = Annotated[float, Check(lambda x: 0 <= x <= 1, "a number in [0, 1]")]
#: The members that ``model=auto`` can blend.
MEMBERS = (
    "ngrams",
    "balanced_ngrams",
    "text_trees",
    "log_text_trees",
    "subsampled_probes",
    "balanced_probe",
    "probe",
    "trees",
    "category_trees",
    "balanced_trees",
    "linear",
    "discriminant",
    "network",
    "kernel",
    "varied_trees",
    "wave_network",
    "random_trees",
    "log_trees",
    "tilted_trees",
    "tilted_network",
)


@dataclass(kw_only=True)
class ModelKeys(Options):
    prefix = "model."


@dataclass(kw_only=True)
class AutoKeys(ModelKeys):
    folds: FoldCount = key(5, "how many times each member is fitted")
    seconds: Positive | None = key(None, "a limit on the time that fitting takes")
    members: list[str] | None = key(None, "the only members to use, such as [trees,linear]")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.members == []:
            raise InputError(f"model.members is empty. Choose from: {listing(MEMBERS)}.")
        for name in self.members or []:
            if name not in MEMBERS:
                raise InputError(f"model.members: {name!r} is no member. {suggest(name, MEMBERS)}")


@dataclass(kw_only=True)
class TreeKeys(ModelKeys):
    tilt: Tilt = key(0.3, "the share of each row's weight that the objective decides")
    leaves: Several = key(31, "the most leaves in a tree")
    leaf_rows: Count = key(10, "the fewest rows in a leaf")
    rounds: Count = key(10, "the boosting rounds in an epoch")


@dataclass(kw_only=True)
class MLPKeys(ModelKeys):
    hidden: list[Count] = key([64, 64], "the widths of the ReLU layers")
    dropout: Fraction = key(0.0, "the share of units dropped in training")


@dataclass(kw_only=True)
class VGGKeys(ModelKeys):
    width: Positive = key(1.0, "scales every layer's channels; 1 gives 14.7 million parameters")
    norm: Literal["batch", "group", "none"] = key("batch", "batch, group or none")
    dropout: Fraction = key(0.0, "the share of units dropped before the last layer")


@dataclass(kw_only=True)
class ZooKeys(ModelKeys):
    name: str = key("resnet18", "torchvision's, timm/<name>, or a Hugging Face name or folder")
    weights: Path | None = key(None, "a local file in place of the download", resumable=True)
    pretrained: bool = key(True, "false starts from random weights")


@dataclass(kw_only=True)
class LossKeys(Options):
    prefix = "loss."


@dataclass(kw_only=True)
class PowerKeys(LossKeys):
    exponent: Positive = key(1.5, "the power of the error")


@dataclass(kw_only=True)
class HuberKeys(LossKeys):
    delta: Positive = key(1.0, "the error, in the target's units, beyond which the loss is linear")


@dataclass(kw_only=True)
class PinballKeys(LossKeys):
    quantile: Probability = key(0.5, "the cost of a unit too low; one too high costs the rest of 1")


#: Each model's and loss's keys, under the heading that the help gives them.
MODEL_KEYS: dict[str, type[Options]] = {
    "model=auto": AutoKeys,
    "model=trees": TreeKeys,
    "model=mlp": MLPKeys,
    "model=vgg16": VGGKeys,
    "model=zoo": ZooKeys,
    "loss=power": PowerKeys,
    "loss=huber": HuberKeys,
    "loss=pinball": PinballKeys,
}
