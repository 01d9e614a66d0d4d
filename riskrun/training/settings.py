"""The keys of a training run and of its loss. Importing them does not import torch."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from riskrun.errors import InputError
from riskrun.files import full_path
from riskrun.options import (
    Check,
    Count,
    Fraction,
    Hardware,
    Natural,
    NonNegative,
    Options,
    Positive,
    Probability,
    Share,
    key,
)

#: ``epochs=auto`` trains for about this many steps, within these limits on the epochs.
AUTO_STEPS, AUTO_EPOCHS = 10_000, (5, 2_000)
UpToOne = Annotated[float, Check(lambda x: 0 <= x <= 1, "a fraction in [0, 1]")]


@dataclass(kw_only=True)
class Parts(Options):
    """What a run is made of. Each is a kind's name, or a mapping with ``kind`` or ``_target_``."""

    dataset: Any = key(
        "blobs", "the data: blobs, table, image_folder, cifar10 or imagenet_val, with its defaults"
    )
    model: Any = key(
        "linear", "the model: auto, trees, linear, logistic, mlp, vgg16, zoo, or model._target_"
    )
    objective: Any = key("mean", "the risk to minimise: a family or a name from `riskrun risks`")
    loss: Any = key(
        "auto",
        "each example's loss: cross_entropy, brier, hinge, squared, absolute, power, huber, "
        "pinball, or loss._target_",
    )


@dataclass(kw_only=True)
class Shortcuts(Options):
    """Parameters of the objective that also work at the top level. The objective checks them."""

    alpha: Any = key(None, "short for objective.alpha, the fraction of examples in the tail")
    a: Any = key(None, "short for objective.a")
    b: Any = key(None, "short for objective.b")


def _checked_callback(given: Any) -> Any:
    if isinstance(given, str):
        return {"_target_": given}
    if given is None or callable(given) or (isinstance(given, Mapping) and "_target_" in given):
        return given
    raise InputError(
        f"callback={given} is not valid: callback must be a function, as in callback=file.name, or "
        "have a _target_."
    )


@dataclass(kw_only=True)
class Settings(Hardware):
    """How a model is fitted, selected and recorded."""

    name: str | None = key(None, "what the run's method is called in reports", literal=True)
    seed: Natural = key(
        0, "the seed of the initial weights, order, dropout, augmentation and noise"
    )
    init: Path | None = key(
        None, "a run to start from: its weights, preprocessing and settings", resumable=True
    )
    backbone: str | None = key(
        None,
        "a frozen network for images or text: a name, folder or run; model is then its head",
        literal=True,
        resumable=True,
    )
    epochs: Natural | Literal["auto"] = key(
        100, "the number of epochs, or auto: about 10,000 steps"
    )
    batch_size: Count | Literal["full"] = key(256, "the most examples in a step, or full")
    lr: Positive | Literal["auto"] = key(0.05, "the learning rate, or auto: one for fine-tuning")
    head_lr: Positive | None = key(None, "the last layer's own learning rate, as for a new head")
    bias_lr: Positive | None = key(
        None, "the own learning rate of biases, other vectors and embeddings, outside the head"
    )
    warmup: Fraction = key(0.0, "the share of the steps over which the rate rises from 0")
    noise: NonNegative = key(1.0, "the scale of the gradient noise; 0 for none")
    optimizer: Literal["sgd", "momentum", "nesterov", "adamw", "muon", "exact"] = key(
        "sgd",
        "the update: sgd, momentum, nesterov, adamw, muon, or exact for a linear model's proven "
        "optimum",
    )
    tolerance: Probability = key(1e-6, "the relative gap at which optimizer=exact stops")
    momentum: Probability = key(0.9, "the momentum of SGD, also under muon, and AdamW's first beta")
    muon_momentum: Fraction = key(0.95, "the momentum of the hidden matrices under optimizer=muon")
    weight_decay: NonNegative = key(0.0, "the rate at which every step shrinks the weights")
    max_step: Positive | None = key(
        None, "the longest step: the gradient is clipped to max_step / lr"
    )
    schedule: Literal["constant", "cosine", "linear", "step", "theory"] = key(
        "cosine", "the learning rate's schedule: constant, cosine, linear, step or theory"
    )
    milestones: list[Probability] = key(
        [0.5, 0.75], "the shares of the steps after which schedule=step lowers the rate"
    )
    gamma: Probability = key(0.1, "the factor by which schedule=step lowers the rate each time")
    beta: Positive | None = key(None, "the risk's smoothness, for schedule=theory")
    estimator: Literal["batch", "memory"] = key(
        "batch", "what a minibatch's losses are ranked against: batch, or memory for all examples"
    )
    ramp: UpToOne = key(
        0.0, "the last share of the steps, over which the objective moves from mean to the risk"
    )
    select: str | None = key(
        "auto",
        "keep the best epoch on val as best.pt: by a risk, objective, accuracy or "
        "worst_group_accuracy; auto is objective, and null keeps the last",
    )
    patience: Count | None = key(
        None, "stop after this many epochs without a better select, or objective, on val"
    )
    callback: Any = key(
        None,
        "file.function, or a _target_, to call with each epoch's rows; true stops the run",
        resumable=True,
    )
    delta: Probability = key(0.05, "the chance that any of the run's intervals fails")
    loss_bound: Positive | None = key(None, "a known limit on the loss, which allows intervals")
    clip: bool = key(False, "clip the losses to loss_bound for the intervals")
    method: Literal["band", "dkw", "theorem"] = key(
        "band", "the intervals' method: band, dkw or theorem"
    )
    tail: Share = key(0.05, "the share of examples that counts as the tail", resumable=True)
    history: bool = key(
        False, "keep each training example's loss at every epoch, and list the hardest examples"
    )
    compile: bool = key(False, "apply torch.compile to the model", resumable=True)
    tensorboard: bool = key(False, "log every risk for TensorBoard", resumable=True)
    plots: bool = key(True, "draw the plots", resumable=True)

    def __post_init__(self) -> None:
        if isinstance(self.backbone, os.PathLike):
            self.backbone = str(full_path(self.backbone))
        super().__post_init__()
        self.callback = _checked_callback(self.callback)
        if self.backbone == "":
            raise InputError("backbone is empty. Name a network, or leave the key out.")
        if self.lr == "auto" and self.optimizer != "adamw":
            raise InputError("lr=auto is for fine-tuning by optimizer=adamw. Set lr to a number.")
        if self.schedule == "theory" and self.beta is None:
            raise InputError("schedule=theory needs beta, the risk's smoothness, as in beta=10.")
        if self.schedule == "theory" and (self.warmup or self.head_lr or self.bias_lr):
            raise InputError(
                "schedule=theory has one fixed rate. Leave out warmup, head_lr and bias_lr."
            )
        if self.schedule == "theory" and self.optimizer != "sgd":
            raise InputError("schedule=theory is Corollary 6.1, which needs optimizer=sgd.")

    @property
    def rate(self) -> float:
        """``lr`` as a number. A job replaces ``auto`` before any solver reads this."""
        assert self.lr != "auto"
        return self.lr

    def plain(self) -> dict[str, Any]:
        """The keys as ``config.yaml`` has them. A callback that is a Python object is left out."""
        return super().plain() | ({"callback": None} if callable(self.callback) else {})

    def resolved(self, examples: int) -> Self:
        """These settings with a number in place of ``epochs=auto``, for this many examples."""
        if self.epochs != "auto":
            return self
        steps_per_epoch = 1 if self.batch_size == "full" else math.ceil(examples / self.batch_size)
        epochs = math.ceil(AUTO_STEPS / steps_per_epoch)
        return replace(self, epochs=min(max(epochs, AUTO_EPOCHS[0]), AUTO_EPOCHS[1]))


@dataclass(kw_only=True)
class LossKeys(Options):
    """The keys of a built-in loss. Most have none."""

    prefix = "loss."


@dataclass(kw_only=True)
class Modifiers(LossKeys):
    """What training changes of the cross-entropy. Every reported risk is of the plain loss."""

    label_smoothing: Fraction = key(
        0.0, "in training only, the share of each label that is spread over all classes"
    )
    logit_adjustment: NonNegative = key(
        0.0, "in training only, the multiple of each class's log share that is added to its logit"
    )
    focal: NonNegative = key(
        0.0, "in training only, the power of 1 - p that scales the loss of a probability p"
    )

    @property
    def given(self) -> list[str]:
        """The full names of the keys that are not 0."""
        return [self.prefix + name for name, value in self.plain().items() if value]


@dataclass(kw_only=True)
class PowerKeys(LossKeys):
    exponent: Positive = key(1.5, "the power of the error")


@dataclass(kw_only=True)
class HuberKeys(LossKeys):
    delta: Positive = key(1.0, "the error, in the target's units, beyond which the loss is linear")


@dataclass(kw_only=True)
class PinballKeys(LossKeys):
    quantile: Probability = key(0.5, "the quantile to predict, and the weight of under-prediction")


#: The keys of each loss that has any, under the heading that the help gives them.
LOSS_KEYS: dict[str, type[Options]] = {
    "loss=cross_entropy, or auto for classes": Modifiers,
    "loss=power": PowerKeys,
    "loss=huber": HuberKeys,
    "loss=pinball": PinballKeys,
}


@dataclass(kw_only=True)
class DecisionKeys(Options):
    """What the losses ``false_negative``, ``false_positive`` and ``cost`` need to know."""

    positive: str | None = key(None, "the positive class; by default the second", literal=True)
    costs: list[list[NonNegative]] | None = key(
        None, "by true class, the cost of each predicted one, as in 'costs=[[0,1],[5,0]]'"
    )

    def __post_init__(self) -> None:
        if isinstance(self.positive, bool):  # as a frame's targets may be
            self.positive = str(self.positive)
        super().__post_init__()


@dataclass(kw_only=True)
class SearchKeys(Options):
    """The keys of a search over ``interval(…)`` settings."""

    trials: Count = key(
        20, "how many values of the interval(...) keys to try, for each combination of the others"
    )
    search: Literal["random", "tpe"] = key(
        "random", "how to pick values: random (quasi-random), or tpe, which learns and needs optuna"
    )


def full_key(key: str) -> str:
    """The key as a flat configuration has it, where ``alpha`` is ``objective.alpha``."""
    return f"objective.{key}" if key in Shortcuts.keys() else key
