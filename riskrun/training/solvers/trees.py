"""``model=trees``: one boosted model, some rounds an epoch."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from riskrun.data.randomness import derive
from riskrun.models.forest import Forest
from riskrun.models.tabular import Boosted
from riskrun.training.runner import Evaluation
from riskrun.training.solver import Problem, Solver
from riskrun.training.solvers.boosting import Grower, Growth, binned
from riskrun.training.solvers.criterion import Criterion, table_of

#: The rounds of ``epochs=auto``.
AUTO_ROUNDS = 500


class Booster(Solver):
    """Each epoch has a booster of its own, which starts from the saved scores.

    So a resumed run continues exactly, and evaluation never applies a tree twice.
    """

    unit = "epochs"

    def __init__(self, problem: Problem, model: Boosted) -> None:
        super().__init__(problem)
        self.model, self.criterion, keys = model, Criterion.of(problem, "trees"), model.keys
        if self.settings.epochs == "auto":
            self.settings = replace(self.settings, epochs=max(1, AUTO_ROUNDS // keys.rounds))
        self.epochs = self.total = int(self.settings.epochs)
        self.growth = Growth(
            self.settings.rate, keys.leaves, keys.leaf_rows, tilt=keys.tilt, follows_loss=True
        )
        self._rows = {name: table_of(split, "trees") for name, split in problem.splits.items()}
        if not model.trees:
            model.offset = self.criterion.start().tolist()
        self.scores = {name: model(rows) for name, rows in self._rows.items()}
        self._dataset = binned(self._rows["train"])

    def advance(self, epoch: int) -> Iterator[None]:
        if self.step == epoch:
            return
        seed = derive(self.settings.seed, "trees", epoch)
        grower = Grower(self._dataset, self.criterion, self.growth, self.scores["train"], seed)
        grower.grow(self.model.keys.rounds)
        added = Forest(self.model.inputs, self.criterion.width).extend(grower.trees())
        self.scores = {name: self.scores[name] + added(x) for name, x in self._rows.items()}
        self.model.extend(added.trees)
        self.step = epoch
        yield

    def evaluate(self, name: str, after_chunk: Callable[[int], None]) -> Evaluation:
        return self.judge(name, self.scores[name])

    def rate(self) -> float | None:
        return self.settings.rate if self.step else None

    def remarks(self) -> list[str]:
        if self.settings.select is not None or self.settings.patience is not None:
            return []
        return [
            "model=trees does not stop by itself, and may have overfitted. To keep its best "
            "epoch, set dataset.val_fraction=0.2 select=objective."
        ]

    def epochs_begun(self, state: dict[str, Any]) -> int:
        return state["step"]

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "model": self.model.state_dict(), "scores": self.scores}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.scores = state["step"], state["scores"]
        self.model.load_state_dict(state["model"])
