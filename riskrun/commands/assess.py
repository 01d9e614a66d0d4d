"""Compare models under every risk, with confidence intervals.

usage: riskrun assess (predictions=FILES | losses=FILES | scores=FILES | DIR ...) [key=value ...]
       riskrun assess dataset=... models=[...] [key=value ...]

Every risk of every model with an interval, and the best model or a shortlist. Lower is better.
With baseline=, it is a gate: the exit code is 3 unless the model is shown to be no worse than the
baseline by more than the margin, in each risk and group.

examples:
  riskrun assess predictions=DIR loss=zero_one 'risks=[mean]'
  riskrun assess run predictions=lightgbm.csv
  riskrun assess run data=october.csv
  riskrun assess new baseline=old margin=0.01 loss=zero_one data=october.csv
  riskrun assess losses=losses.csv loss_bound=1
  riskrun assess losses=long.csv model=model id=example value=loss
  riskrun assess scores=judge.jsonl score_max=10
  riskrun assess sweep loss=brier 'risks=[mean,cvar_0.1]' 'tune=[lr]'
  riskrun assess dataset=imagenet_val dataset.root=DIR 'models=[resnet18,timm/resnet50.a1_in1k]'
  riskrun assess dataset=table dataset.path=texts.csv dataset.text=text models=my/folder
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from riskrun.analysis.keys import AssessKeys
from riskrun.commands import Command, Invocation
from riskrun.data.keys import AssessedImages, TextKeys
from riskrun.errors import ALARM, InputError
from riskrun.evaluation.keys import (
    ExampleKeys,
    LossFileKeys,
    NewData,
    PredictionKeys,
    PretrainedKeys,
    RunKeys,
    SeenKeys,
)
from riskrun.files import AnyPath, as_paths
from riskrun.jobs.output import optional_path, writes_whole_folder
from riskrun.options import Hardware, Options, Output, RiskList, check_keys, key, takes
from riskrun.runs.moved import MovedBackbone, MovedData, takes_new_places

if TYPE_CHECKING:
    from riskrun.analysis.result import Assessment
    from riskrun.data import Texts
    from riskrun.data.images.source import ImageSource
    from riskrun.risks.catalog import Risks
    from riskrun.training.losses import Loss, LossFunction


@dataclass(kw_only=True)
class AssessedLoss(Options):
    loss: Any = key(
        "auto", "the loss of predictions, or one to replace the models' own, such as zero_one"
    )


@takes(AssessKeys, Hardware, LossFileKeys, PredictionKeys)
@writes_whole_folder
def assess(
    losses: Any = None,
    data: Any = None,
    *,
    loss: str | Loss | LossFunction = "auto",
    risks: Risks = None,
    weights: Any = None,
    groups: Any = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Assessment:
    """Every risk of every model, with intervals, the comparison of each pair, and a shortlist.

    Give one of these:

    - ``losses``: a mapping or frame of per-example losses by model, an array with a column per
      model, or files.
    - ``scores``: the same, where higher is better.
    - ``predictions``: files, or a mapping of frames or arrays.
    - A model or a mapping of models as ``losses``, with held-out ``data`` as :func:`riskrun.train`
      takes it. They are modules, or fitted models with a ``predict`` method.

    With the first three, ``data`` holds the same for a later period, which is then assessed and
    compared with the earlier one.

    ``baseline`` is a second model of the same kind, or the name of one of two. The result's
    ``passed`` then says whether the other is shown to be no worse by more than ``margin``.

    ``keys`` are those of ``riskrun assess``. ``truth``, ``cluster`` and ``time`` may also hold a
    value for each example. Nothing is written without ``output_dir``.
    """
    from riskrun.jobs.assessment import assess_given

    check_keys(keys, [AssessKeys, Hardware, LossFileKeys, PredictionKeys])
    arrays = {"weights": weights, "groups": groups}
    return assess_given(losses, data, loss, risks, arrays, keys, optional_path(output_dir))


@takes(AssessKeys, Hardware, RunKeys, SeenKeys, PredictionKeys)
@takes_new_places
@writes_whole_folder
def assess_runs(
    folders: AnyPath | Sequence[AnyPath],
    *,
    checkpoint: Literal["auto", "final", "best"] = "auto",
    split: Literal["test", "val", "train"] = "test",
    loss: str | Loss | LossFunction = "auto",
    risks: Risks = None,
    data: Any = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Assessment:
    """:func:`riskrun.assess` for run and sweep folders, and for ``predictions`` on their examples.

    The saved losses are used, unless ``loss`` asks for another. A ``loss_bound`` and ``clip``
    that all the runs were trained with apply here too. Runs that differ only in their seed are one
    method, and ``tune`` names settings to choose on ``val``.

    With new labelled ``data``, the runs are assessed and compared on the rows that none of them has
    seen. The result's ``change`` then compares those with their own ``split``.
    """
    from riskrun.jobs.assessment import assess_folders

    check_keys(keys, [AssessKeys, Hardware, RunKeys, SeenKeys, PredictionKeys])
    Hardware.pick(keys)  # which checks them, even if the saved losses need no model
    keys |= {"checkpoint": checkpoint, "split": split}
    return assess_folders(as_paths(folders), data, loss, risks, keys, optional_path(output_dir))


@takes(AssessKeys, Hardware)
@writes_whole_folder
def assess_models(
    models: Sequence[str],
    dataset: ImageSource | Texts,
    *,
    weights: AnyPath | Sequence[AnyPath] | None = None,
    resize: int | None = None,
    crop: int | None = None,
    classes: AnyPath | Sequence[str] | None = None,
    context: int | None = None,
    loss: str = "auto",
    risks: Risks = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Assessment:
    """:func:`riskrun.assess` for torchvision and ``timm/…`` models by name.

    ``dataset`` is ``riskrun.data.ImageNetVal(root=…)`` or ``riskrun.data.ImageFolder(root=…)``.
    With ``riskrun.data.Texts(path=…, text=…)``, the models are language models.
    """
    from riskrun.evaluation.pretrained import Lineup
    from riskrun.jobs.assessment import assess_pretrained

    check_keys(keys, [AssessKeys, Hardware])
    sizes = {"resize": resize, "crop": crop, "context": context}
    lineup = Lineup.build({"models": models, "weights": weights, "classes": classes, **sizes})
    return assess_pretrained(lineup, dataset, loss, risks, keys, optional_path(output_dir))


def main(call: Invocation) -> int:
    from riskrun.reports.assessment import show_assessment
    from riskrun.training.devices import process_group

    function = _function_for(call)
    with process_group(Hardware.pick(call.keys).torch_device), call.output_folder() as path:
        show_assessment(result := function(output_dir=path, **call.keys))
    return ALARM if result.passed is False else 0


def _function_for(call: Invocation) -> Callable[..., Assessment]:
    """The function for the kind of input that the user gave. Keys it does not use are refused."""
    keys, shared = call.keys, (AssessKeys, RiskList, Output)
    named = {
        "predictions=FILE or run folders, or both": "predictions" in keys or bool(call.folders),
        "losses=FILE": "losses" in keys,
        "scores=FILE": "scores" in keys,
        "dataset= with models=": "models" in keys or ("dataset" in keys and not call.folders),
    }
    if sum(named.values()) != 1:
        raise InputError(f"Give exactly one of: {'; '.join(named)}. See riskrun assess --help.")
    if "losses" in keys or "scores" in keys:
        check_keys(keys, [*shared, LossFileKeys, NewData], owner="a file of losses or scores")
        return assess
    if call.folders:
        known = (*shared, Hardware, AssessedLoss, RunKeys, SeenKeys, PredictionKeys, NewData)
        check_keys(keys, [*known, "dataset", "backbone"], owner="trained runs")
        return partial(assess_runs, call.folders)
    if "predictions" in keys:
        check_keys(keys, [*shared, PredictionKeys, AssessedLoss, NewData], owner="predictions")
        return assess
    pretrained = (Hardware, AssessedLoss, PretrainedKeys)
    check_keys(keys, [*shared, *pretrained, "dataset"], owner="pretrained models")
    dataset = _dataset(dict(keys.pop("dataset", {})), keys.get("loss", "auto"))
    return partial(assess_models, keys.pop("models", []), dataset)


def _dataset(spec: dict[str, Any], loss: Any) -> ImageSource | Texts:
    """The dataset to run pretrained models on, built from the ``dataset.`` keys."""
    from riskrun.data import ImageFolder, ImageNetVal, Texts
    from riskrun.training.losses import Loss

    kinds: dict[str, Any] = {
        "imagenet_val": ImageNetVal,
        "image_folder": ImageFolder,
        "table": Texts,
    }
    if (kind := spec.pop("kind", "imagenet_val")) not in kinds or not isinstance(loss, str | Loss):
        raise InputError(
            "Pretrained models are assessed on imagenet_val or image_folder under a built-in loss, "
            "or on a table of texts. For other data, train with model=zoo, and assess the run."
        )
    if kind != "table":
        check_keys(spec, AssessedImages.keys(), "dataset.", "an assessment of images")
    return kinds[kind].build(spec, f"an assessment on dataset={kind}")


COMMAND = Command(
    __doc__,
    main,
    {
        "keys": [RiskList, AssessKeys, AssessedLoss, Output],
        "to compare two periods": [NewData],
        "with any file": [ExampleKeys],
        "with predictions": [PredictionKeys],
        "with losses or scores": [LossFileKeys],
        "with runs or sweeps": [RunKeys, SeenKeys],
        "with runs whose files have moved": [MovedData, MovedBackbone],
        "with pretrained models": [PretrainedKeys, AssessedImages],
        "with language models": [TextKeys],
        "with runs or pretrained models": [Hardware],
    },
    takes_folders=True,
)
