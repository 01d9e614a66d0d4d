"""Any library's predictions on some examples, once they are checked, and their losses."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from riskrun.data.columns.roles import read_groups
from riskrun.data.reading.reader import Table
from riskrun.data.task import Task
from riskrun.evaluation.loss_table import Examples, LossTable, ModelLosses
from riskrun.evaluation.scoring.answers import FLOOR, Classified
from riskrun.evaluation.scoring.labels import in_order
from riskrun.training.decisions import DECISION_LOSSES, DecisionLoss
from riskrun.training.losses import Loss, LossFunction, resolve_loss

AnyLoss = str | Loss | DecisionLoss | LossFunction


def is_auto(loss: AnyLoss) -> bool:
    return isinstance(loss, str) and loss == "auto"


@dataclass
class Predictions:
    """Each model's answers, in the order of the ``examples``, which have the truth and the groups.

    With ``classes``, the models are in ``classified``. Otherwise they are in ``values``.
    """

    examples: Examples
    classes: list[str] | None = None
    classified: dict[str, Classified] = field(default_factory=dict)
    values: dict[str, np.ndarray] = field(default_factory=dict)
    #: Why a model gets no guarantee: a check contradicts it, or it was fitted to these rows.
    uncertified_reason: dict[str, str] = field(default_factory=dict)
    #: The tables that were read, the truth first, each with its row for every example.
    tables: list[tuple[Table, np.ndarray]] = field(default_factory=list)
    #: The column of ids, if rows that share one are repeats whose losses are to be averaged.
    averaged_by: str | None = None

    @property
    def models(self) -> list[str]:
        return [*self.classified, *self.values]

    @property
    def task(self) -> Task:
        return Task([], self.classes)

    def groups_by(self, names: str | Sequence[str], asker: str) -> np.ndarray:
        """Each example's value in a column, or in several. ``asker`` is the key that names them."""
        wanted = [names] if isinstance(names, str) else names
        having = [own for own in self.tables if all(map(own[0].match, wanted))]
        table, rows = (having or self.tables)[0]
        return read_groups(table, wanted, asker)[rows]

    def score(self, loss: AnyLoss = "auto") -> LossTable:
        """A loss for each row. ``auto`` is ``zero_one`` where some class has no probability."""
        if is_auto(loss) and not all(answers.complete for answers in self.classified.values()):
            loss = "zero_one"
        if self.classes and (isinstance(loss, DecisionLoss) or loss in DECISION_LOSSES):
            # Costs and the positive class go by the sorted classes, whatever the outputs' order.
            return replace(self, classes=in_order(np.array(self.classes)))._scored(loss)
        return self._scored(loss)

    def _scored(self, loss: AnyLoss) -> LossTable:
        resolved = resolve_loss(loss, self.task)
        columns = {name: self._column(name, resolved) for name in self.models}
        caveats = self._floored() if resolved.bound is None else []
        return LossTable(columns, resolved.bound, caveats=caveats, loss=resolved.name)

    def _column(self, name: str, loss: Loss) -> ModelLosses:
        examples, truth, accuracy = self.examples, self.examples.truth, None
        assert truth is not None
        if self.classes is None:
            predicted, targets = self.values[name], torch.from_numpy(truth.astype(np.float64))
            losses = loss(torch.from_numpy(predicted), targets).double().numpy()
        else:
            predicted = self.classified[name].labels
            losses = self.classified[name].losses(truth, loss, self.classes)
            accuracy = float(np.average(predicted == truth, weights=examples.weights))
        column = ModelLosses(losses, examples, accuracy, predictions=predicted)
        column.uncertified_reason = self.uncertified_reason.get(name)
        if self.classes is not None and not self.classified[name].is_doubted:
            column.confidence = self.classified[name].top
        return column

    def _floored(self) -> list[str]:
        truth = self.examples.classes
        return [
            f"{name} gives {count:,} true class(es) a probability of 0, taken as {FLOOR:g}."
            for name, answers in self.classified.items()
            if truth is not None and (count := answers.impossible(truth))
        ]
