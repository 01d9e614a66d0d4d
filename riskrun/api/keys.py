"""The keyword arguments of the public functions, for type checkers and editors."""

import os
from collections.abc import Sequence
from typing import Literal, TypedDict

from riskrun.risks import Risk

AnyPath = str | os.PathLike[str]
Risks = Sequence[str | Risk] | None


class HardwareKeys(TypedDict, total=False):
    device: str
    precision: Literal["fp32", "tf32", "bf16"]
    chunk_size: int


class _BoundKeys(TypedDict, total=False):
    delta: float
    loss_bound: float | None
    clip: bool
    seed: int


class TrainKeys(HardwareKeys, _BoundKeys, total=False):
    epochs: int | Literal["auto"]
    batch_size: int | Literal["full"]
    lr: float
    noise: float
    optimizer: Literal["sgd", "momentum", "adamw"]
    momentum: float
    weight_decay: float
    max_step: float | None
    schedule: Literal["constant", "cosine", "theory"]
    beta: float | None
    estimator: Literal["batch", "memory"]
    method: Literal["band", "dkw", "theorem"]
    tail: float
    compile: bool
    tensorboard: bool
    plots: bool


class AssessKeys(_BoundKeys, total=False):
    candidates: int | None
    method: Literal["band", "dkw", "theorem", "bootstrap"] | None
    resamples: int
    tail: float
    plots: bool


class InferenceKeys(AssessKeys, HardwareKeys, total=False):
    """For assessments that may have to run models."""


class ComplexityKeys(_BoundKeys, total=False):
    candidates: int | None
    draws: int
    width: float | None
    vc_dimension: int | None
    lipschitz: float
