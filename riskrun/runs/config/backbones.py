"""What ``backbone=`` names: a published network, a local one, or a run's own."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from riskrun.data.preprocessing import Wanted
from riskrun.data.split import Task
from riskrun.errors import InputError, MissingData, last_line
from riskrun.files import full_path
from riskrun.keys.training import Settings
from riskrun.models.architecture import Architecture
from riskrun.models.backbones.classifiers import TimmFolder, ZooOrigin, without_head
from riskrun.models.backbones.frozen import Backbone, Origin
from riskrun.models.backbones.hugging_face import HuggingFace
from riskrun.models.fine_tuned import FineTuned
from riskrun.models.pipeline import Pipeline
from riskrun.models.zoo import Zoo, is_torchvision
from riskrun.runs import RunFolder
from riskrun.runs.config import targets
from riskrun.runs.config.parts import FROM_PYTHON, make_model, reads_raw_text
from riskrun.runs.config.stages import head_of, stages_of
from riskrun.runs.fitted import Fitted

#: These models take images themselves, so they are no heads.
_WHOLE_NETWORKS = ("zoo", "vgg16")


class RunOrigin(Origin):
    """A finished run's network: the selected one, if it has one."""

    def __init__(self, run: RunFolder) -> None:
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
        if Fitted.read(run) is None:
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
        targets.add_import_paths([*self.config.get("import_paths", []), str(Path.cwd())])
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


def backbone_run(name: str | None) -> RunFolder | None:
    """The run that a saved ``backbone`` names, if it names one."""
    if name is None or not Path(name).is_absolute():
        return None
    return run if (run := RunFolder(Path(name))).exists() else None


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
    model: Architecture | None, backbone: str | None, is_table: bool, begun: RunFolder | None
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
    if name is None and settings.init and (earlier := RunFolder(settings.init)).has_config():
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
