"""Running a model on labelled examples: ``evaluate(source, data) -> Predictions``.

A *source* is a run, or anything with the method ``predict(examples) -> Predictions``: a
:class:`Network` here, or a pretrained model in :mod:`riskrun.evaluation.pretrained`. For a run,
:func:`evaluate` also finds the examples, and says whether they can certify anything about it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from riskrun.data.arrays import float_type
from riskrun.data.examples import Examples
from riskrun.data.overlap import not_apart, repeats_itself
from riskrun.data.preprocessor import is_path
from riskrun.data.tables.roles import ORDER
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.evaluation.classes import as_number, as_positions, check_covered, respell
from riskrun.evaluation.keys import PredictionKeys
from riskrun.evaluation.new_data import read_new_data, with_roles
from riskrun.evaluation.predictions import Predictions
from riskrun.evaluation.unseen import SeenRows
from riskrun.models.pipeline import Calibration
from riskrun.options import Hardware, WhichModel
from riskrun.progress import Progress
from riskrun.runs.lineage import candidates_on, candidates_on_new, parent_run, shared_clusters
from riskrun.runs.run import Run, Which, uncertified_reason
from riskrun.training.devices import World, restoring_devices
from riskrun.training.losses import Loss, resolve_loss
from riskrun.training.runner import ModelRunner

#: The ``split`` of a blend's training rows, predicted by members that were fitted without them.
OUT_OF_FOLD = "out_of_fold"


class Evaluable(Protocol):
    def predict(self, examples: Examples) -> Predictions: ...


@dataclass
class Network:
    """An ``nn.Module`` for a task. Predicting leaves its device and its training mode unchanged."""

    module: nn.Module
    task: Task
    hardware: Hardware
    #: The loss that will be computed, so that a mismatch with the model is reported before the
    #: inference.
    loss: Loss | None = None
    #: The classes in the order of the module's outputs, if that is not the task's order.
    classes: list[str] | None = None
    #: The workers that share the examples. By default this process predicts them all.
    world: World = field(default_factory=World)

    def predict(self, examples: Examples) -> Predictions:
        outputs, chunk_size = self.outputs(examples), self.hardware.chunk_size
        examples = examples.for_evaluation(self.task)
        return Predictions.from_outputs(self.task, examples, outputs, chunk_size=chunk_size)

    def outputs(self, examples: Examples) -> Tensor:
        """Logits ``[n, classes]`` in the task's order, or values in its units, on the CPU."""
        order = None if self.classes is None else _output_order(self.task.classes, self.classes)
        world = self.world if len(examples) >= self.world.size else World()
        own = examples.take(np.arange(*world.share(len(examples)))) if world.size > 1 else examples
        loss, was_training = self.loss or resolve_loss("auto", self.task), self.module.training
        with restoring_devices(self.module), Progress("Predicting", len(own), "examples") as bar:
            runner = ModelRunner(self.module, self.task, loss, self.hardware)
            own = own.to(runner.device)
            try:
                with runner.session():
                    runner.check(own, trains=False)
                    outputs = self.task.predictions(runner.all_outputs(own, bar.advance)).cpu()
            finally:
                self.module.train(was_training)
        outputs = torch.cat(world.gather(outputs)) if world.size > 1 else outputs
        if order is not None and outputs.shape[1] != len(order):
            raise InputError(
                f"The model has {outputs.shape[1]:,} outputs, and classes names {len(order):,}. "
                "Name one for each output."
            )
        return outputs if order is None else outputs[:, order]


def _output_order(classes: list[str] | None, stated: list[str]) -> list[int]:
    """The position in ``stated`` of each of the task's ``classes``, then the other positions."""
    if classes is None:
        raise InputError("classes= is for a classifier, and this is a regression. Omit it.")
    are_words = all(as_number(name) is None for name in stated)
    if are_words and as_positions(np.array(classes), len(stated)) is not None:
        return list(range(len(stated)))  # the targets are positions among the stated classes
    spelled = respell(np.array(stated), classes).tolist()
    check_covered(classes, spelled, "the targets")
    others = [k for k, name in enumerate(spelled) if name not in classes]
    return [*map(spelled.index, classes), *others]


@dataclass(kw_only=True)
class RunModel(Network):
    """A run's trained model. Load it once to evaluate it on several sets of examples."""

    run: Run
    which: Which

    @classmethod
    def load(cls, run: Run, keys: Mapping[str, Any], **fields: Any) -> "RunModel":
        """Load a run's model. ``fields`` may set ``task``, ``loss`` and ``world``.

        Of ``keys``, this reads ``checkpoint`` and the hardware. If ``model`` is a module, that
        module receives the run's weights.
        """
        which = run.choose(WhichModel.pick(keys).checkpoint)
        head = keys["model"] if isinstance(keys.get("model"), nn.Module) else None
        fields = {"task": run.task, "hardware": run.hardware(keys), **fields}
        return cls(run.model(which, head), run=run, which=which, **fields)


def evaluate(
    source: Run | Evaluable,
    data: Any = None,
    *,
    split: str = "test",
    columns: PredictionKeys | None = None,
    weighted: bool = True,
    with_table: bool = False,
    seen: SeenRows | None = None,
    arrays: Mapping[str, Any] | None = None,
) -> Predictions:
    """A model's predictions on labelled examples.

    ``data`` is :class:`Examples`. For a run it may instead be new rows or images, as a path or in
    memory, or None for the run's own ``split``. The other arguments apply to those two cases:
    ``columns`` names the columns of targets, weights, groups, clusters and times, in place of the
    run's own. ``weighted=False`` drops any weights. ``with_table`` reads the run's table, so that
    :meth:`Examples.column` works on its own split; new data always keeps its table. New rows that
    the run has seen are left out, or those that ``seen`` names. ``arrays`` may hold a
    ``cluster`` or a ``time`` for each example.
    """
    model = RunModel.load(source, {}) if isinstance(source, Run) else source
    if isinstance(data, Examples):
        return model.predict(data)
    assert isinstance(model, RunModel)
    columns = columns or PredictionKeys()
    if data is None:
        found = _on_own_split(model, split, columns, weighted, with_table)
        return replace(found, examples=found.examples.annotated(**arrays or {}))
    return _on_new_data(model, data, columns, weighted, seen or SeenRows(), arrays or {})


def _on_own_split(
    model: RunModel, split: str, columns: PredictionKeys, weighted: bool, with_table: bool
) -> Predictions:
    run, name = model.run, "train" if split == OUT_OF_FOLD else split
    if (record := run.dataset().splits.get(name)) is None:
        raise InputError(f"{run.path} has no {name} split. Give labelled examples with data=.")
    names_columns = any((columns.weight, columns.group, columns.cluster, columns.time))
    own = run.examples(name, with_table or names_columns)
    examples = with_roles(own, columns)
    examples = examples if weighted else replace(examples, weights=None)
    if split == OUT_OF_FOLD:
        outputs, examples = torch.as_tensor(run.out_of_fold()), examples.for_evaluation(model.task)
        if (stage := getattr(model.module, Calibration.name, None)) is not None:
            raw = model.task.as_outputs(outputs).to(stage.slopes.device)  # saved from before it
            outputs = model.task.predictions(stage(raw)).cpu()
        source = "out-of-fold training rows"
        return Predictions.from_outputs(model.task, examples, outputs, source=source)
    return replace(
        model.predict(examples),
        source=f"the {split} split",
        uncertified_reason=uncertified_reason(record, own)
        or (_not_apart_from_run(name, examples, run, columns) if names_columns else None),
        candidates=candidates_on(split, [run]),
    )


def _on_new_data(
    model: RunModel,
    data: Any,
    columns: PredictionKeys,
    weighted: bool,
    seen: SeenRows,
    arrays: Mapping[str, Any],
) -> Predictions:
    run = model.run
    examples = read_new_data(run, data, columns, float_type(model.module), weighted)
    examples, reason = seen.leave_out(examples.annotated(**arrays), run, columns)
    reason = (
        reason
        or _not_apart_from_run("new", examples, run, columns)
        or shared_clusters("new", examples, parent_run(run.config()))
        or repeats_itself("new", examples)
    )
    return replace(
        model.predict(examples),
        source=Path(data).name if is_path(data) else "the new data",
        uncertified_reason=reason,
        candidates=candidates_on_new(examples, run),
        needs_dependence=any(saved.examples.dependent for saved in run.losses().values()),
    )


def _not_apart_from_run(
    name: str, examples: Examples, run: Run, columns: PredictionKeys
) -> str | None:
    """Why ``examples`` are not of new clusters, or not later, than the run's earlier splits."""
    if not examples.dependent:
        return None
    if (columns.time or run.dataset_keys.get("time")) == ORDER:  # each file has its own order
        examples = replace(examples, times=None)
    saved, named = run.losses(), PredictionKeys(cluster=columns.cluster, time=columns.time)
    for split in takewhile(lambda split: split not in (name, "test"), saved):
        used = saved[split].examples
        if named.cluster or named.time:
            with suppress(InputError):  # new data may have another name for the run's own column
                used = with_roles(run.examples(split, with_table=True), named)
        if reason := not_apart(name, examples, used):
            return reason
    return None
