"""Making a run's parts from their configurations: the dataset, loss, objective, model and backbone.

A part's configuration, its *spec*, is a mapping. A built-in part's spec has its ``kind`` and that
kind's keys. A custom part's spec has a ``_target_``; see :mod:`riskrun.runs.targets`.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from riskrun import risks
from riskrun.data import Data, Task
from riskrun.data.arrays import CustomSource, FoldedCustomSource, isolated_rng
from riskrun.data.catalog import SOURCES
from riskrun.data.preprocessor import InputFormat, Preprocessor
from riskrun.data.randomness import derive
from riskrun.errors import InputError, MissingData, suggest
from riskrun.models.architectures import ARCHITECTURES, Architecture, Zoo
from riskrun.models.backbones import (
    Backbone,
    BackboneLoader,
    HubLoader,
    TimmFolderLoader,
    ZooLoader,
    head_task,
    without_head,
)
from riskrun.models.blend import Blend
from riskrun.models.hugging_face import FineTuned
from riskrun.models.pipeline import Calibration, OutputStage, Pipeline
from riskrun.models.rule_stage import RuleStage
from riskrun.models.text import TextFeatures, width_with_text
from riskrun.options import Options, check_keys
from riskrun.risks import Risk
from riskrun.risks.base import shortest
from riskrun.risks.catalog import built_in, family_of
from riskrun.risks.groups import PREFIX
from riskrun.runs.migration import stored_class, stored_loader
from riskrun.runs.moved import MovedData
from riskrun.runs.targets import (
    Spec,
    has_folds,
    instantiate,
    locate,
    make_callable,
    parameters,
)
from riskrun.training.losses import LOSS_KINDS, Loss, LossFunction, loss_of_family
from riskrun.training.metrics import ACCURACIES
from riskrun.training.settings import Modifiers, Parts

if TYPE_CHECKING:  # a run makes its parts with this module
    from riskrun.runs.run import Run

PARTS = Parts.keys()
#: The kind of a part that was passed to ``riskrun.train`` as a Python object.
FROM_PYTHON = "python"
#: The kind of the dataset and the model of a run that only has a rule for given predictions.
GIVEN = "predictions"
#: The built-in kinds of each part but the objective, with the classes that declare their keys.
KINDS: dict[str, Mapping[str, type[Options]]] = {
    "dataset": SOURCES,
    "model": ARCHITECTURES,
    "loss": LOSS_KINDS,
}
#: The output stages by their kind, in the order in which they apply. The spec of a model that ends
#: with one has that kind, and under ``base`` the spec of all that comes before it.
STAGES: dict[str, type[OutputStage]] = {stage.kind: stage for stage in (Calibration, RuleStage)}


def as_spec(value: Any) -> dict[str, Any]:
    """A spec, from a mapping or from a kind's name."""
    return dict(value) if isinstance(value, Mapping) else {"kind": value}


def checked_spec(part: str, value: Any) -> dict[str, Any]:
    """A part's spec, checked, with riskrun's defaults. :func:`make_risk` checks an objective's."""
    spec = as_spec(value)
    if part == "model" and (stage := STAGES.get(spec.get("kind", ""))):
        check_keys(spec, ["kind", "base", *stage.described_by], "model.", f"a {stage.kind} model")
        return spec | {"base": checked_spec(part, spec.get("base"))}
    if "_target_" in spec:
        spec.pop("kind", None)
        locate(spec, part)
        return spec | _own_source(spec).plain() if part == "dataset" else spec
    if part == "objective":
        return spec
    return {"kind": spec.get("kind"), **options_of(part, spec).plain()}


def options_of(part: str, spec: Spec) -> Any:
    """A built-in dataset, model or loss as an instance of its class in ``KINDS``."""
    keys, kinds = dict(spec), KINDS[part]
    if (kind := str(keys.pop("kind", None))) == FROM_PYTHON and part == "loss":
        name = keys.get("name")
        raise InputError(f"This run's loss, {name}, was a Python object. Give the loss again.")
    if kind == FROM_PYTHON:
        raise InputError(
            f"This run's {part} was a Python object, so only Python can make it again. Call "
            "riskrun.train(..., resume=True) to continue it, or riskrun.load(..., model=...). "
            "riskrun.predict and riskrun.export take model= too."
        )
    if kind == GIVEN:
        raise InputError("This run has a rule for another library's predictions, and no model.")
    if kind == "custom":
        raise InputError(f"{part}=custom needs {part}._target_=file.name.")
    if kind not in kinds:
        raise InputError(f"Unknown {part} {kind!r}. {suggest(kind, kinds)}")
    return stored_class(kinds[kind], keys).build(keys, f"{part}={kind}")


def describe(part: str, options: Options) -> dict[str, Any]:
    """The inverse of :func:`options_of`. A user's subclass is described as a Python object."""
    keys = options.plain()
    for kind, known in KINDS[part].items():
        if type(options) is stored_class(known, keys):
            return {"kind": kind, **keys}
    return {"kind": FROM_PYTHON, "name": type(options).__name__}


def keys_of(part: str, spec: Spec) -> list[str] | None:
    """The keys that this kind of part takes. None if they are up to a user's target."""
    kind = str(spec.get("kind"))
    if "_target_" in spec:
        return None
    if part == "objective":
        return risks.keys_of(kind)
    return KINDS[part][kind].keys() if kind in KINDS[part] else []


# Datasets and losses


def load_dataset(spec: Spec, fitted: Preprocessor | None, wanted: InputFormat = None) -> Data:
    """The data, under the preprocessing that a run has ``fitted``, or else as a model wants it."""
    if "_target_" not in spec:
        source = options_of("dataset", spec)
        try:
            return source.load_for(fitted) if fitted else source.load(wanted)
        except MissingData as error:
            gone = [k for k in MovedData.keys() if spec.get(k) and not Path(spec[k]).exists()]
            if not gone:
                raise
            advice = f"If it has moved, give its new place as dataset.{gone[0]}=."
            raise MissingData(f"{error} {advice}") from None
    # A user's target gets all keys but riskrun's, and ``seed`` if it takes that.
    source = _own_source(spec)
    own = {key: value for key, value in spec.items() if key not in source.keys()}
    with isolated_rng(derive(source.seed, "dataset")):
        data = source.adopt(instantiate(own, "dataset", {"seed": source.seed}))
    return fitted.adopt(data) if fitted else data


def _own_source(spec: Spec) -> CustomSource:
    """A source with the keys that riskrun handles for a custom dataset, like ``test_fraction``."""
    return (FoldedCustomSource if has_folds(spec) else CustomSource).pick(spec)


def make_loss(spec: Spec) -> str | Loss | Modifiers | LossFunction:
    """The loss as ``resolve_loss`` takes it: just its name, if it has no parameter.

    A modified cross-entropy is its ``Modifiers``, which only a training job accepts.
    """
    if "_target_" in spec:
        return make_callable(spec, "loss")
    keys = options_of("loss", spec)
    if isinstance(keys, Modifiers):
        return spec["kind"] if keys == Modifiers() else keys
    return loss_of_family(spec["kind"], keys) if keys.keys() else spec["kind"]


def describe_loss(loss: Loss, modifiers: Modifiers) -> dict[str, Any]:
    """A loss's spec. A user's own is a Python object, even if it has a built-in one's name."""
    if loss.task == "any":
        return {"kind": FROM_PYTHON, "name": loss.name}
    if loss.parameter is not None:
        family = loss.name.partition("_")[0]
        return {"kind": family, LOSS_KINDS[family].keys()[0]: loss.parameter}
    return {"kind": loss.name, **(modifiers.plain() if loss.name == "cross_entropy" else {})}


# Risks


def make_risk(spec: Any, key: str) -> Risk:
    """A risk from its name or its spec. ``key`` is its place in the configuration, for messages."""
    if isinstance(spec, Risk):
        return spec
    if not isinstance(spec, Mapping):
        return risks.parse(str(spec))
    return _own_risk(spec, key) if "_target_" in spec else _built_in_risk(spec)


def _built_in_risk(spec: Spec) -> Risk:
    keys = dict(spec)
    kind, smoothing = str(keys.pop("kind", None)), keys.pop("smoothing", None)
    if (family := family_of(kind)) is None:  # a whole name, such as cvar_0.1
        risk = risks.parse(kind)
        check_keys(keys, [], "objective.", f"objective={risk}")
    else:
        check_keys(keys, risks.keys_of(kind), "objective.", f"objective={kind}")
        risk = risks.Grouped(family(**keys)) if kind.startswith(PREFIX) else family(**keys)
    if smoothing is None or smoothing == 0:
        return risk
    if isinstance(risk, risks.Grouped):
        return risks.Grouped(risks.Smoothed(risk.risk, smoothing))
    return risks.Smoothed(risk, smoothing)


def _own_risk(spec: Spec, key: str) -> Risk:
    """The ``Risk`` that a target makes, or the risk of a distortion function."""
    # These two keys describe a distortion, unless the target takes them itself.
    reserved = {"name", "lipschitz"} - set(parameters(locate(spec, key)) or ())
    for_target = {k: value for k, value in spec.items() if k not in reserved}
    made = make_callable(for_target, key)
    if isinstance(made, Risk):
        return made
    numbers = [shortest(value) for value in for_target.values() if isinstance(value, int | float)]
    default_name = "_".join([str(spec["_target_"]).rpartition(".")[2], *numbers])
    stated = {k: value for k, value in spec.items() if k in reserved}
    return risks.Distortion(made, stated.get("name", default_name), stated.get("lipschitz"))


def describe_risk(risk: Risk) -> dict[str, Any]:
    """A spec with a built-in risk's family and parameters, or with any other risk's name."""
    if isinstance(risk, risks.Grouped | risks.Smoothed):
        inner = describe_risk(risk.risk)
        if family_of(inner["kind"]) is type(getattr(risk.risk, "risk", risk.risk)):
            if isinstance(risk, risks.Smoothed):
                return inner | {"smoothing": float(risk.smoothing)}
            return inner | {"kind": PREFIX + inner["kind"]}
    elif type(risk) is family_of(risk.family):
        return {"kind": risk.family, **{key: float(x) for key, x in risk.parameters.items()}}
    if (namesake := built_in(risk.name)) is not None and type(namesake) is not type(risk):
        return {"kind": FROM_PYTHON, "name": risk.name}
    return {"kind": risk.name}


def selected_risk(select: str | None, objective: Risk, evaluated: list[Risk]) -> Risk | None:
    """The risk that ``select`` names, which may be a new one. None for an accuracy, or no name."""
    if select is None or select in ACCURACIES:
        return None
    by_name = {"objective": objective} | {risk.name: risk for risk in [objective, *evaluated]}
    try:
        return by_name.get(select) or risks.parse(select)
    except InputError as error:
        raise InputError(f"select={select} is not valid. {error}") from None


def with_own_risks(listed: Iterable[Any], own: Iterable[tuple[str, Spec]]) -> list[Any]:
    """``listed``, with each name of a user's own risk replaced by that risk's spec.

    ``own`` has those specs, each with the name of its YAML file or ``""``. A risk can be referred
    to by its file's name. Its own name works too, unless that belongs to a default risk's family.
    """
    listed = list(listed)
    names = {name for name in listed if isinstance(name, str)}
    free_names = {name for name in names if not _is_of_default_family(name)}
    found: dict[str, Spec] = {}
    for file, spec in own:
        if file in names:
            found.setdefault(file, spec)
        with suppress(InputError):  # one broken file must not hide the others
            if free_names and (name := make_risk(spec, "risks").name) in free_names:
                found.setdefault(name, spec)
    return [found.get(name, name) if isinstance(name, str) else name for name in listed]


_DEFAULT_FAMILIES = {risks.parse(name).family for name in risks.DEFAULT_RISKS}


def _is_of_default_family(name: str) -> bool:
    return (risk := built_in(name)) is not None and risk.family in _DEFAULT_FAMILIES


def own_risks_of(config: Mapping[str, Any]) -> list[tuple[str, Spec]]:
    """The user's own risks in a run's configuration, as :func:`with_own_risks` takes them."""
    listed = config.get("risks")
    specs = [config.get("objective"), *(listed if isinstance(listed, list) else [])]
    return [("", spec) for spec in specs if isinstance(spec, Mapping) and "_target_" in spec]


# Models


def stages_of(model: Spec) -> list[type[OutputStage]]:
    """The output stages in a model's spec, in order."""
    stage = STAGES.get(model.get("kind", ""))
    return [] if stage is None else [*stages_of(model["base"]), stage]


def head_of(model: Spec) -> Spec:
    """A model's spec without its output stages."""
    return head_of(model["base"]) if stages_of(model) else model


def ending_with(stage: type[OutputStage], model: Spec, **keys: Any) -> dict[str, Any]:
    """``model`` with ``stage`` added, in place of any such stage and of all later ones."""
    order = list(STAGES.values())
    while (stages := stages_of(model)) and order.index(stages[-1]) >= order.index(stage):
        model = model["base"]
    return {"kind": stage.kind, **keys, "base": model}


def reads_raw_text(model: Spec | Options) -> bool:
    """Whether a model takes texts as they are. Any other is a head on their features."""
    if isinstance(model, Options):
        return isinstance(model, Zoo)
    return head_of(model).get("kind") == "zoo"


def make_model(
    spec: Spec | Architecture,
    task: Task,
    seed: int,
    saved: bool = False,
    backbone: Backbone | None = None,
) -> nn.Module:
    """A whole model, with its features and output stages, initialised by ``seed``.

    ``saved`` says that saved weights will be loaded into it, so no pretrained ones are fetched.
    """
    width = None if backbone is None else backbone.width
    if task.texts and not reads_raw_text(spec):
        width = width_with_text(task, backbone)
    if width is not None:  # the rest of the model takes this many features as inputs
        rest = make_model(spec, head_task(task, [width]), seed, saved)
        return with_features(rest, task, backbone)
    if isinstance(spec, Mapping) and (stages := stages_of(spec)):
        head = _make_head(head_of(spec), task, seed, saved)
        return Pipeline(head, [stage(task) for stage in stages])
    return _make_head(spec, task, seed, saved)


def with_features(model: nn.Module, task: Task, backbone: Backbone | None) -> nn.Module:
    """``model`` behind the features stage that the task and the backbone call for, if any."""
    rest = Pipeline.of(model)
    if rest.features is not None or isinstance(rest.head, FineTuned):
        return model
    if task.texts:
        text = TextFeatures(task, backbone, reads_ngrams=isinstance(rest.head, Blend))
        return Pipeline(rest.head, rest.outputs, text)
    return model if backbone is None else Pipeline(rest.head, rest.outputs, backbone)


def _make_head(spec: Spec | Architecture, task: Task, seed: int, saved: bool) -> nn.Module:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(derive(seed, "initialisation"))
        if isinstance(spec, Mapping) and "_target_" in spec:
            return _own_model(spec, task)
        architecture = options_of("model", spec) if isinstance(spec, Mapping) else spec
        _check_fits_in_memory(architecture.size(task))
        return architecture.skeleton(task) if saved else architecture.create(task)


def _own_model(spec: Spec, task: Task) -> nn.Module:
    offered = {
        "input_shape": tuple(task.input_shape),
        "in_features": math.prod(task.input_shape),
        "out_features": task.outputs,
        "num_classes": task.outputs,
    }
    model = instantiate(spec, "model", offered)
    if not isinstance(model, nn.Module):
        raise InputError(f"model._target_ must make an nn.Module, and made {type(model).__name__}.")
    return model


def _check_fits_in_memory(count: float) -> None:
    """Refuse a model whose ``count`` float32 parameters and their gradients exceed the memory."""
    if not hasattr(os, "sysconf"):  # Windows
        return
    if 8 * count > (memory := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise InputError(
            f"This model would have {count:.2g} parameters, too many for this machine's "
            f"{memory / 1e9:.0f} GB of memory. Lower model.hidden or model.width."
        )


def wanted_by(
    model: Architecture | None, backbone: str | None, is_table: bool, resumed: Run | None
) -> InputFormat:
    """The preprocessing that a model and its backbone want. ``model`` is None if it is a user's.

    A ``resumed`` run has saved the answer, so a network stored elsewhere need not be loaded.
    """
    if is_table:
        return None if model is None else model.for_tables()
    is_elsewhere = backbone is not None or (isinstance(model, Zoo) and model.may_be_transformers)
    if is_elsewhere and resumed and resumed.has_dataset():
        return resumed.dataset().preprocessor.images
    if backbone is not None:
        return backbone_loader(backbone).preprocess()
    return None if model is None else model.preprocess()


# Backbones


def load_backbone(name: str | None, task: Task, origin: Run | None = None) -> Backbone | None:
    """``name``, here and below, is the key ``backbone`` as a run saves it.

    ``origin`` is the run, if any, whose head was fitted to this backbone's features.
    """
    if name is None:
        return None
    loader = backbone_loader(name)
    loader = loader.for_texts(task) if task.texts else loader
    saved = origin.record().get("backbone") if origin and origin.exists() else None
    return Backbone(stored_loader(loader, saved or {}), task)


def backbone_loader(name: str) -> BackboneLoader:
    """The loader of a published network, a local one, or a run's."""
    if not (path := Path(name)).is_absolute():
        return ZooLoader(name) if name.startswith("timm/") or "/" not in name else HubLoader(name)
    if not path.exists():
        raise MissingData(
            f"backbone={name} does not exist. If it has moved, give its new place as backbone=."
        )
    if run := backbone_run(name):
        return RunLoader(run)
    if path.is_file():
        return ZooLoader(name, path)
    return TimmFolderLoader(name) if _is_timm_folder(path) else HubLoader(name)


def backbone_run(name: str | None) -> Run | None:
    """The run that is the backbone, if one is."""
    from riskrun.runs.run import Run

    return run if name and (run := Run(Path(name))).path.is_absolute() and run.exists() else None


def _is_timm_folder(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return "architecture" in json.loads((folder / "config.json").read_bytes())
    return False


class RunLoader(BackboneLoader):
    """A finished run's network as a backbone. It is the selected model, if the run has one."""

    def __init__(self, run: Run) -> None:
        super().__init__(str(run.path))
        run.require_done()
        self.run, config, task = run, run.config(), run.task
        self.max_tokens: int | None = None
        if own := config.get("backbone"):
            raise InputError(f"{run.path} is only a head. Use its own: backbone={own}")
        if head_of(config["model"]).get("kind") == FROM_PYTHON:
            raise InputError(
                f"The model of {run.path} was a Python object, so it cannot be a backbone. Train "
                "it with model._target_=file.Class."
            )
        if len(task.input_shape) != 3 and not (task.texts and reads_raw_text(config["model"])):
            raise InputError(
                f"{run.path} was not trained on images, nor fine-tuned on text, so it cannot be a "
                "backbone."
            )
        if run.seen() is None:
            raise InputError(
                f"{run.path} does not list the examples that it was trained on, so none could "
                "count as held out from it. Train it again to use it as a backbone."
            )

    def preprocess(self) -> InputFormat:
        if self.run.preprocessor.images is None and self.run.task.texts:
            raise InputError(f"backbone={self.name} reads text, so it needs dataset.text.")
        return self.run.preprocessor.images

    def for_texts(self, task: Task) -> BackboneLoader:
        if not self.run.task.texts:
            return super().for_texts(task)
        self.max_tokens = task.max_tokens
        return self

    def network(self, probe: Tensor) -> nn.Module:
        model = Pipeline.of(self.run.model(self.run.choose("auto"))).head
        if self.max_tokens is not None and isinstance(model, FineTuned) and model.tokeniser:
            model.tokeniser = model.tokeniser.cut_at(self.max_tokens, self.name)
        return without_head(model, probe, self.name)
