"""The keys of a training run and of its loss. Importing them does not import torch."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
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
    Sharing,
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
        "linear",
        "the model: auto, trees, linear, logistic, mlp, fastnet, resnet, vgg16, zoo, "
        "or model._target_",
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


#: The built-in values of the keys that also take a user's own function or class.
BUILT_IN = {
    "optimizer": ("sgd", "momentum", "nesterov", "adamw", "muon", "exact"),
    "schedule": ("constant", "cosine", "linear", "step", "theory"),
    "callback": (None,),
}
_EXAMPLES = {
    "optimizer": "torch.optim.Adam",
    "schedule": "torch.optim.lr_scheduler.OneCycleLR",
    "callback": "file.name",
}


def _checked_part(name: str, given: Any) -> Any:
    """A built-in value, a spec, or a Python callable. ``file.name`` is short for its spec."""
    if given in BUILT_IN[name] or callable(given):
        return given
    if isinstance(given, str) and ("." in given or name == "callback"):
        return {"_target_": given}
    if isinstance(given, Mapping) and ("_target_" in given or given.get("kind") == "python"):
        return given
    if hasattr(given, "step"):
        raise InputError(f"riskrun makes the {name} itself. Pass its class, or a partial of that.")
    choices = ", ".join([*filter(None, BUILT_IN[name]), "a function or a class"])
    raise InputError(
        f"{name}={given} is not valid: {name} must be {choices}, as in "
        f"{name}={_EXAMPLES[name]}. To give that keys of its own, name it in {name}._target_."
    )


@dataclass(kw_only=True)
class Settings(Sharing, Hardware):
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
    fit_head: bool | Literal["auto"] = key(
        False, "first fit the last layer with the rest frozen; auto: a pretrained network's new one"
    )
    head_lr: Positive | None = key(None, "the last layer's own learning rate, as for a new head")
    bias_lr: Positive | None = key(
        None, "the own learning rate of biases, other vectors and embeddings, outside the head"
    )
    warmup: Fraction = key(0.0, "the share of the steps over which the rate rises from 0")
    noise: NonNegative = key(1.0, "the scale of the gradient noise; 0 for none")
    optimizer: Any = key(
        "sgd",
        "the update: sgd, momentum, nesterov, adamw, muon, optimizer._target_, or exact for a "
        "linear model's proven optimum",
    )
    tolerance: Probability = key(1e-6, "the relative gap at which optimizer=exact stops")
    momentum: Probability = key(0.9, "the momentum of SGD, also under muon, and AdamW's first beta")
    muon_momentum: Fraction = key(0.95, "the momentum of the hidden matrices under optimizer=muon")
    weight_decay: NonNegative = key(0.0, "the rate at which every step shrinks the weights")
    max_step: Positive | None = key(
        None, "the longest step: the gradient is clipped to max_step / lr"
    )
    schedule: Any = key(
        "cosine", "the rate's schedule: constant, cosine, linear, step, theory or schedule._target_"
    )
    schedule_interval: Literal["auto", "step", "epoch"] = key(
        "auto", "how often a schedule._target_ advances: step, epoch, or auto: by its parameters"
    )
    milestones: list[Probability] = key(
        [0.5, 0.75], "the shares of the steps after which schedule=step lowers the rate"
    )
    gamma: Probability = key(0.1, "the factor by which schedule=step lowers the rate each time")
    beta: Positive | None = key(None, "the risk's smoothness, for schedule=theory")
    ema: Fraction | None = key(
        None, "the decay of an average of the weights, which is then evaluated and saved"
    )
    estimator: Literal["auto", "batch", "memory"] = key(
        "auto",
        "what a minibatch's losses are ranked against: batch, memory for all examples, or auto: "
        "memory if a batch cannot hold the tail",
    )
    ramp: UpToOne = key(
        0.0, "the last share of the steps, over which the objective moves from mean to the risk"
    )
    infer_groups: bool = key(
        False, "find groups that go against a shortcut; dataset.group is then only for evaluation"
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
        "file.function, or a _target_, to call after each epoch or step; true stops the run",
        resumable=True,
    )
    eval_size: Count | None = key(
        None, "before the last epoch, evaluate only this many random examples of each split"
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
        for name in BUILT_IN:
            setattr(self, name, _checked_part(name, getattr(self, name)))
        if self.warmup and "schedule" in self.own_parts:
            raise InputError("Your own schedule sets every rate, so it needs warmup=0.")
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

    @property
    def own_parts(self) -> dict[str, Any]:
        """The ``optimizer`` and the ``schedule``, as far as they are not built in."""
        parts = {"optimizer": self.optimizer, "schedule": self.schedule}
        return {name: part for name, part in parts.items() if not isinstance(part, str)}

    def idle_keys(self) -> dict[str, str]:
        """The keys that this update leaves without effect, each with the reason."""
        idle = {} if self.optimizer == "muon" else {"muon_momentum": "it needs optimizer=muon"}
        if self.optimizer == "sgd":
            idle["momentum"] = "optimizer=sgd has none, unlike optimizer=momentum or nesterov"
        if self.optimizer != "exact":
            idle["tolerance"] = "it needs optimizer=exact"
        if self.schedule != "theory":
            idle["beta"] = "it needs schedule=theory"
        if self.schedule != "step":
            idle |= dict.fromkeys(["milestones", "gamma"], "it needs schedule=step")
        if "schedule" not in self.own_parts:
            idle["schedule_interval"] = "it needs schedule._target_"
        if own := self.own_parts.get("optimizer"):
            stated = own if isinstance(own, Mapping) else getattr(own, "keywords", {})
            for name in {"momentum"} | {"lr", "weight_decay"}.intersection(stated):
                idle[name] = f"your optimizer has its own, as in optimizer.{name}"
        return idle

    def plain(self) -> dict[str, Any]:
        """The keys as ``config.yaml`` has them. A Python callable is only described or left out."""
        described = {
            name: {"kind": "python", "name": re.sub(r" at 0x\w+", "", repr(part))}
            for name, part in self.own_parts.items()
            if callable(part)
        }
        return super().plain() | described | ({"callback": None} if callable(self.callback) else {})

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

    label_smoothing: Fraction | None = key(
        None,
        "in training only, the share of each label that is spread over all classes; by default 0, "
        "or 0.1 for fine-tuning on text",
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


def refuse_idle_keys(given: Collection[str], jobs: Iterable[Settings]) -> None:
    """Refuse a ``given`` key that has no effect on any of the jobs."""
    idle = [settings.idle_keys() for settings in jobs]
    for name in (name for name in given if all(name in keys for keys in idle)):
        raise InputError(f"{name} has no effect here: {idle[0][name]}. Leave it out.")


def full_key(key: str) -> str:
    """The key as a flat configuration has it, where ``alpha`` is ``objective.alpha``."""
    return f"objective.{key}" if key in Shortcuts.keys() else key
