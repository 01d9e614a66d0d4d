"""A model's stages in its configuration: an output stage's ``base`` is what comes before it."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from riskrun import risks
from riskrun.data import SOURCES, Data, Task
from riskrun.data.preprocessing import Wanted
from riskrun.data.randomness import derive
from riskrun.data.sources.own import FoldedOwnSource, OwnSource, own_randomness
from riskrun.errors import InputError, MissingData, last_line, suggest
from riskrun.files import full_path
from riskrun.models import ARCHITECTURES
from riskrun.models.architecture import Architecture
from riskrun.models.backbones.classifiers import TimmFolder, ZooOrigin, without_head
from riskrun.models.backbones.frozen import Backbone, Origin, head_task
from riskrun.models.backbones.hugging_face import HuggingFace
from riskrun.models.blend import Blend
from riskrun.models.calibration import Calibration
from riskrun.models.fine_tuned import FineTuned
from riskrun.models.pipeline import OutputStage, Pipeline
from riskrun.models.rules import RuleStage
from riskrun.models.text.features import TextFeatures, width_with_text
from riskrun.models.zoo import Zoo, is_torchvision
from riskrun.options import Options, check_keys
from riskrun.risks import Risk
from riskrun.risks.base import shortest
from riskrun.risks.catalog import family_of
from riskrun.risks.groups import PREFIX
from riskrun.runs.migration import stored_class
from riskrun.runs.run import Run, SeenExamples
from riskrun.runs.targets import (
    Spec,
    add_import_paths,
    function_or_product,
    has_folds,
    instantiate,
    locate,
    parameters,
)
from riskrun.training import losses
from riskrun.training.losses import Loss, LossFunction
from riskrun.training.metrics import ACCURACIES
from riskrun.training.settings import Parts, Settings

#: The output stages by their kind, in the order in which they apply.
STAGES: dict[str, type[OutputStage]] = {stage.kind: stage for stage in (Calibration, RuleStage)}


def stages_of(model: Spec) -> list[type[OutputStage]]:
    """The output stages of a model's configuration, in order."""
    stage = STAGES.get(model.get("kind", ""))
    return [] if stage is None else [*stages_of(model["base"]), stage]


def head_of(model: Spec) -> Spec:
    return head_of(model["base"]) if stages_of(model) else model


def ending_with(stage: type[OutputStage], model: Spec, **keys: Any) -> dict[str, Any]:
    """``model`` up to the place of ``stage``, followed by that. Later stages no longer hold."""
    order = list(STAGES.values())
    while (own := stages_of(model)) and order.index(own[-1]) >= order.index(stage):
        model = model["base"]
    return {"kind": stage.kind, **keys, "base": model}


PARTS = Parts.keys()
#: The kind of a part that was handed to ``riskrun.train`` as a Python object.
FROM_PYTHON = "python"
#: The kind of the dataset and the model of a rule on another library's predictions.
GIVEN = "predictions"
#: The kinds of each part but the objective, with their keys.
KINDS: dict[str, Mapping[str, type[Options]]] = {
    "dataset": SOURCES,
    "model": ARCHITECTURES,
    "loss": losses.LOSS_KINDS,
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
    return stored_class(kinds[kind], keys).build(keys, f"{part}={kind}")


def describe(part: str, options: Options) -> dict[str, Any]:
    """The configuration of a built-in dataset or model."""
    kinds = (
        kind
        for kind, known in KINDS[part].items()
        if type(options) is stored_class(known, options.plain())
    )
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
        return function_or_product(spec, "loss")
    keys, kind = options_of("loss", spec), spec["kind"]
    return losses.loss_of_family(kind, keys) if keys.keys() else kind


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
        model = instantiate(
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
        return source.adopt(instantiate(own, "dataset", {"seed": source.seed}))


#: The families whose names a user's own risk cannot take over. Those added later give way.
_RESERVED = {risks.parse(name).family for name in risks.DEFAULT_RISKS}


def _built_in(kind: str, keys: dict[str, Any]) -> Risk:
    smoothing = keys.pop("smoothing", None)
    if (family := family_of(kind)) is None:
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


def make_risk(spec: Any, key: str) -> Risk:
    """A risk from its name, from its family and parameters, or from a user's target."""
    if isinstance(spec, Risk):
        return spec
    if not isinstance(spec, Mapping):
        return risks.parse(str(spec))
    if "_target_" not in spec:
        return _built_in(str(spec.get("kind")), {k: v for k, v in spec.items() if k != "kind"})
    target = locate(spec, key)
    ours = [name for name in ("name", "lipschitz") if name not in (parameters(target) or ())]
    made = function_or_product({k: v for k, v in spec.items() if k not in ours}, key)
    if isinstance(made, Risk):
        return made
    values = [shortest(v) for k, v in spec.items() if k not in ours and isinstance(v, int | float)]
    name = "_".join([str(spec["_target_"]).rpartition(".")[2], *values])
    own = {key: spec[key] for key in ours if key in spec}
    return risks.Distortion(made, own.get("name", name), own.get("lipschitz"))


def describe_risk(risk: Risk) -> dict[str, Any]:
    """A built-in risk as its family and parameters, and any other by its name."""
    if isinstance(risk, risks.Grouped | risks.Smoothed):
        inner = describe_risk(risk.risk)
        if family_of(inner["kind"]) is type(getattr(risk.risk, "risk", risk.risk)):
            if isinstance(risk, risks.Smoothed):
                return inner | {"smoothing": float(risk.smoothing)}
            return inner | {"kind": PREFIX + inner["kind"]}
    elif type(risk) is family_of(risk.family):
        return {"kind": risk.family, **{key: float(x) for key, x in risk.parameters.items()}}
    return {"kind": risk.name}


def find_risk(name: str, known: list[Risk]) -> Risk | None:
    """The risk that ``select`` names: one of ``known``, ``objective`` (the first), or a new one.

    None if it names an accuracy.
    """
    if name in ACCURACIES:
        return None
    by_name = {"objective": known[0]} | {risk.name: risk for risk in known}
    try:
        return by_name.get(name) or risks.parse(name)
    except InputError as error:
        raise InputError(f"select={name} is not valid. {error}") from None


def with_own_risks(listed: Iterable[Any], own: Iterable[tuple[str, Spec]]) -> list[Any]:
    """``listed``, with each name of a user's own risk replaced by its configuration.

    ``own`` has those configurations, each with the name of its file or ``""``. A risk answers to
    that and to its own name. They are made only if some name is not a reserved one.
    """
    listed = list(listed)
    open_names = {name for name in listed if isinstance(name, str) and not _is_reserved(name)}
    found: dict[str, Spec] = {}
    for file, spec in own if open_names else ():
        if file in open_names:
            found.setdefault(file, spec)
        with suppress(InputError):  # one broken file must not hide the others
            found.setdefault(make_risk(spec, "risks").name, spec)
    return [
        found.get(name, name) if isinstance(name, str) and name in open_names else name
        for name in listed
    ]


def _is_reserved(name: str) -> bool:
    try:
        return risks.parse(name).family in _RESERVED
    except InputError:
        return False


def own_risks_of(config: Spec) -> list[tuple[str, Spec]]:
    """The user's own risks in a run's configuration, as :func:`with_own_risks` takes them."""
    listed = config.get("risks")
    specs = [config.get("objective"), *(listed if isinstance(listed, list) else [])]
    return [("", spec) for spec in specs if isinstance(spec, Mapping) and "_target_" in spec]


#: These models take images themselves, so they are no heads.
_WHOLE_NETWORKS = ("zoo", "vgg16")


class RunOrigin(Origin):
    """A finished run's network: the selected one, if it has one."""

    def __init__(self, run: Run) -> None:
        super().__init__(str(run.path))
        run.require_done()
        self.run, self.config, self.fitted = run, run.config(), run.dataset().preprocessor
        self.max_tokens: int | None = None
        if own := self.config.get("backbone"):
            raise InputError(f"{run.path} is only a head. Use its own: backbone={own}")
        if head_of(self.config["model"]).get("kind") == FROM_PYTHON:
            raise InputError(
                f"The model of {run.path} was a Python object, so it cannot be a backbone. Train "
                "it with model._target_=file.Class."
            )
        task = self.fitted.task
        if len(task.input_shape) != 3 and not (task.texts and reads_raw_text(self.config["model"])):
            raise InputError(
                f"{run.path} was not trained on images, nor fine-tuned on text, so it cannot be a "
                "backbone."
            )
        if SeenExamples.read(run) is None:
            raise InputError(
                f"{run.path} does not list the examples that it was trained on, so none could "
                "count as held out from it. Train it again to use it as a backbone."
            )

    def preprocess(self) -> Wanted:
        if self.fitted.images is None and self.fitted.task.texts:
            raise InputError(f"backbone={self.name} reads text, so it needs dataset.text.")
        return self.fitted.images

    def for_texts(self, task: Task) -> Origin:
        if not self.fitted.task.texts:
            return super().for_texts(task)
        self.max_tokens = task.max_tokens
        return self

    def network(self, probe: Tensor) -> nn.Module:
        add_import_paths([*self.config.get("import_paths", []), str(Path.cwd())])
        spec = self.config["model"]
        model = make_model(head_of(spec), self.fitted.task, 0, saved=True)
        state = self.run.weights(self.run.choose("auto"))
        try:
            Pipeline(model).take_over(state, [stage.name for stage in stages_of(spec)])
        except RuntimeError as error:
            raise InputError(f"The weights in {self.name} do not fit: {last_line(error)}") from None
        if self.max_tokens is not None and isinstance(model, FineTuned) and model.tokeniser:
            model.tokeniser = model.tokeniser.cut_at(self.max_tokens, self.name)
        return without_head(model, probe, self.name)


def backbone_run(name: str | None) -> Run | None:
    """The run that a saved ``backbone`` names, if it names one."""
    if name is None or not Path(name).is_absolute():
        return None
    return run if (run := Run(Path(name))).exists() else None


def _is_timm_folder(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return "architecture" in json.loads((folder / "config.json").read_bytes())
    return False


def origin_of(name: str) -> Origin:
    """``name`` is as :func:`with_backbone` leaves it, so a path is absolute."""
    if not (path := Path(name)).is_absolute():
        return ZooOrigin(name) if name.startswith("timm/") or "/" not in name else HuggingFace(name)
    if not path.exists():
        raise MissingData(
            f"backbone={name} does not exist. If a run's backbone has moved, put it back, or give "
            "its new place in the run's config.yaml."
        )
    if run := backbone_run(name):
        return RunOrigin(run)
    if path.is_file():
        return ZooOrigin(name, path)
    return TimmFolder(name) if _is_timm_folder(path) else HuggingFace(name)


def load_backbone(name: str | None, task: Task) -> Backbone | None:
    if name is None:
        return None
    origin = origin_of(name)
    return Backbone(origin.for_texts(task) if task.texts else origin, task)


def wanted_by(
    model: Architecture | None, backbone: str | None, is_table: bool, begun: Run | None
) -> Wanted:
    """How a run wants its inputs. Once it has ``begun``, no other place need say so again."""
    if is_table:
        return None if model is None else model.for_tables()
    is_elsewhere = backbone is not None or (isinstance(model, Zoo) and model.may_be_transformers)
    if is_elsewhere and begun and begun.has_dataset():
        return begun.dataset().preprocessor.images
    if backbone is not None:
        return origin_of(backbone).preprocess()
    return None if model is None else model.preprocess()


def with_backbone(settings: Settings, model: Mapping[str, Any]) -> Settings:
    """``settings`` with a local backbone's full path. A run from ``init`` keeps that one's."""
    name = settings.backbone
    if name is None and settings.init and (earlier := Run(settings.init)).has_config():
        name = earlier.config().get("backbone")
    if name is None:
        return settings
    if (kind := head_of(model).get("kind")) in _WHOLE_NETWORKS:
        raise InputError(
            f"With a backbone, model is the head on its features, and model={kind} is a whole "
            "network. Use model=linear, mlp, trees or auto; or leave out backbone to train it all."
        )
    is_path = name.startswith((".", "~")) or name.count("/") > 1 or full_path(name).exists()
    if is_path and not is_torchvision(name):
        name = str(full_path(name))
    return replace(settings, backbone=name)
