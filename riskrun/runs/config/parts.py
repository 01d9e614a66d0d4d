"""A run's dataset, model, objective and loss, each made from its part of the configuration."""

import math
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from riskrun import risks
from riskrun.data import SOURCES, Data, Task
from riskrun.data.randomness import derive
from riskrun.data.sources.own import FoldedOwnSource, OwnSource, own_randomness
from riskrun.errors import InputError, suggest
from riskrun.keys.training import Parts
from riskrun.models import ARCHITECTURES
from riskrun.models.backbones.frozen import Backbone, head_task
from riskrun.models.blend import Blend
from riskrun.models.fine_tuned import FineTuned
from riskrun.models.pipeline import Pipeline
from riskrun.models.text.features import TextFeatures, width_with_text
from riskrun.models.zoo import Zoo
from riskrun.options import Options
from riskrun.runs.config import targets
from riskrun.runs.config.folds import has_folds
from riskrun.runs.config.stages import head_of, stages_of
from riskrun.runs.config.targets import Spec
from riskrun.training import losses
from riskrun.training.losses import Loss, LossFunction

PARTS = Parts.keys()
#: The kind of a part that was handed to ``riskrun.train`` as a Python object.
FROM_PYTHON = "python"
#: The kind of the dataset and the model of a rule on another library's predictions.
GIVEN = "predictions"
#: The kinds of each part but the objective, with their keys.
KINDS: dict[str, Mapping[str, type[Options]]] = {
    "dataset": SOURCES,
    "model": ARCHITECTURES,
    "loss": dict.fromkeys(losses.NAMES, losses.LossKeys)
    | {name: keys for name, (keys, _) in losses.FAMILIES.items()},
}


def as_spec(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else {"kind": value}


def options_of(part: str, spec: Spec) -> Any:
    """The checked keys of a built-in dataset, model or loss."""
    keys, kinds = dict(spec), KINDS[part]
    if (kind := str(keys.pop("kind", None))) == FROM_PYTHON:
        raise InputError(
            f"This run's {part} was a Python object, so only Python can make it again. Call "
            "riskrun.train(..., resume=True) to continue it, or riskrun.load(..., model=...)."
        )
    if kind == GIVEN:
        raise InputError("This run has a rule for another library's predictions, and no model.")
    if kind == "custom":
        raise InputError(f"{part}=custom needs {part}._target_=file.name.")
    if kind not in kinds:
        raise InputError(f"Unknown {part} {kind!r}. {suggest(kind, kinds)}")
    return kinds[kind].build(keys, f"{part}={kind}")


def describe(part: str, options: Options) -> dict[str, Any]:
    """The configuration of a built-in dataset or model."""
    kinds = (kind for kind, known in KINDS[part].items() if type(options) is known)
    if (kind := next(kinds, None)) is None:
        return {"kind": FROM_PYTHON, "name": type(options).__name__}
    return {"kind": kind, **options.plain()}


def keys_of(part: str, spec: Spec) -> list[str] | None:
    """The keys that this kind of part takes. None if they are up to a user's target."""
    kind = str(spec.get("kind"))
    if "_target_" in spec:
        return None
    if part == "objective":
        return risks.keys_of(kind)
    return KINDS[part][kind].keys() if kind in KINDS[part] else []


def make_loss(spec: Spec) -> str | Loss | LossFunction:
    if "_target_" in spec:
        return targets.function_or_product(spec, "loss")
    keys, kind = options_of("loss", spec), spec["kind"]
    return losses.of_family(kind, keys) if kind in losses.FAMILIES else kind


def _check_size(parameters: float) -> None:
    """Training holds at least the float32 weights and their gradients."""
    if not hasattr(os, "sysconf"):  # Windows
        return
    if 8 * parameters > (memory := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise InputError(
            f"This model would have {parameters:.2g} parameters, too many for this machine's "
            f"{memory / 1e9:.0f} GB of memory. Lower model.hidden or model.width."
        )


def reads_raw_text(spec: Any) -> bool:
    """Whether a model takes texts as they are. Any other is a head on their features."""
    return (
        isinstance(spec, Zoo) if isinstance(spec, Options) else head_of(spec).get("kind") == "zoo"
    )


def with_features(model: nn.Module, task: Task, backbone: Backbone | None) -> nn.Module:
    """``model``, after the features stage that the task and the backbone call for, if any."""
    rest = Pipeline.of(model)
    if rest.features is not None or isinstance(rest.head, FineTuned):
        return model
    if task.texts:
        text = TextFeatures(task, backbone, reads_ngrams=isinstance(rest.head, Blend))
        return Pipeline(rest.head, rest.outputs, text)
    return model if backbone is None else Pipeline(rest.head, rest.outputs, backbone)


def make_model(
    spec: Any, task: Task, seed: int, saved: bool = False, backbone: Backbone | None = None
) -> nn.Module:
    """A model initialised by ``seed``, from its configuration or from an ``Architecture``.

    With ``saved``, no pretrained weights are fetched. With a ``backbone``, the model is its head.
    """
    if task.texts and not reads_raw_text(spec):
        head = make_model(spec, head_task(task, [width_with_text(task, backbone)]), seed, saved)
        return with_features(head, task, backbone)
    if backbone is not None:
        head = make_model(spec, head_task(task, [backbone.width]), seed, saved)
        return with_features(head, task, backbone)
    if isinstance(spec, Mapping) and (stages := stages_of(spec)):
        head = make_model(head_of(spec), task, seed, saved)
        return Pipeline(head, [stage(task) for stage in stages])
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(derive(seed, "initialisation"))
        if isinstance(spec, Options) or "_target_" not in spec:
            architecture: Any = spec if isinstance(spec, Options) else options_of("model", spec)
            _check_size(architecture.size(task))
            return architecture.skeleton(task) if saved else architecture.create(task)
        offered = {
            "input_shape": tuple(task.input_shape),
            "in_features": math.prod(task.input_shape),
        }
        model = targets.instantiate(
            spec, "model", offered | dict.fromkeys(("out_features", "num_classes"), task.outputs)
        )
    if not isinstance(model, nn.Module):
        raise InputError(f"model._target_ must make an nn.Module, and made {type(model).__name__}.")
    return model


def own_source(spec: Spec) -> OwnSource:
    """Those keys of a user's dataset that are riskrun's."""
    return (FoldedOwnSource if has_folds(spec) else OwnSource).pick(spec)


def load_own(spec: Spec) -> Data:
    """The shared dataset keys are riskrun's. The target also gets ``seed``, if it asks."""
    source = own_source(spec)
    own = {key: value for key, value in spec.items() if key not in source.keys()}
    with own_randomness(derive(source.seed, "dataset")):
        return source.adopt(targets.instantiate(own, "dataset", {"seed": source.seed}))
