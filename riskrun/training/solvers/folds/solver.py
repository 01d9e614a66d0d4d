"""``model=auto``: an epoch fits one more member in folds, and blends all that there are."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from riskrun.data.encoding.encoder import CodedInputs
from riskrun.data.randomness import derive
from riskrun.errors import InputError
from riskrun.models.blend import HOLD_ROWS, Blend, restore_member, scores_of
from riskrun.models.text.documents import DocumentInputs
from riskrun.progress import log
from riskrun.risks import Mean, Risk
from riskrun.training.metrics import measure
from riskrun.training.runner import Evaluation
from riskrun.training.solver import Problem, Solver
from riskrun.training.solvers.criterion import Criterion, table_of
from riskrun.training.solvers.folds.blending import CALIBRATED_FROM, calibrate_blend, fit_blend
from riskrun.training.solvers.folds.cutting import cut_folds
from riskrun.training.solvers.folds.member import Allowance, Folds
from riskrun.training.solvers.folds.roster import roster

#: The share of a time limit that is planned for fitting. The rest is for blending and evaluating.
FITTING_SHARE = 0.8
#: A member with less time than this would add nothing.
LEAST_SECONDS = 0.5


class Blender(Solver):
    """The training split is evaluated out of fold, since a member's own rows would flatter it."""

    unit = "%"
    if_unstable = "Check that the loss is finite for any prediction."
    saves_every_epoch = True
    epoch_name = "members"

    def __init__(self, problem: Problem, model: Blend) -> None:
        super().__init__(problem)
        if self.settings.init is not None:
            raise InputError(
                "model=auto fits its members afresh, so it cannot start from a run. Leave out "
                "init, or adjust that run with riskrun calibrate."
            )
        self.model, criterion = model, Criterion.of(problem, "auto").standardised()
        self._rows = {name: table_of(split, "auto") for name, split in problem.splits.items()}
        has_classes = criterion.task.kind == "classification"
        fold = cut_folds(criterion.rows, model.keys.folds, self.settings.seed, has_classes)
        coded = self.split.inputs.codes if isinstance(self.split.inputs, CodedInputs) else []
        self.folds = Folds.of(self._rows["train"], criterion, fold, coded)
        self.folds.are_features = problem.whole is not None
        if isinstance(inputs := self.split.inputs, DocumentInputs):
            self.folds.documents, self.folds.are_features = inputs.documents, inputs.alone
        self.roster = roster(self.folds, model.keys.members)
        self.epochs, self.total = len(self.roster), 100
        self.fitted: dict[str, Any] = {}
        #: Each member's scores on each split.
        self.scores: dict[str, dict[str, Tensor]] = {name: {} for name in self._rows}
        self._earlier, self._clock = 0.0, Allowance()
        self._followed = 1.0
        if not has_classes:  # from the members' scale to the model's
            task, own = self.runner.task, criterion.task
            model.calibration.slopes[:] = own.scale / task.scale
            model.calibration.offsets[:] = (own.shift - task.shift) / task.scale
        model.intercept = criterion.start()

    @property
    def _elapsed(self) -> float:
        return self._earlier + self._clock.elapsed

    def _allowance(self, done: int) -> float:
        """The next member's seconds. Rather than starve them all, the last ones get none."""
        if self.model.keys.seconds is None:
            return math.inf
        left = FITTING_SHARE * (self.model.keys.seconds - self._elapsed)
        costs = [member.cost for member in self.roster.values()][done:]
        return min(left, max(left * costs[0] / sum(costs), 2 * LEAST_SECONDS))

    @cached_property
    def _under_mean(self) -> Folds:
        return replace(self.folds, criterion=replace(self.folds.criterion, objective=Mean()))

    def _keep(self, name: str, model: nn.Module, scores: dict[str, Tensor]) -> None:
        self.fitted[name] = model
        for split, own in scores.items():
            self.scores[split][name] = own

    def _fit(self, name: str, allowance: Allowance) -> Iterator[None]:
        member = self.roster[name]
        folds = self.folds if member.follows_objective else self._under_mean
        with closing(member.fit(folds, derive(self.settings.seed, name), allowance)) as fitting:
            try:
                while True:
                    self.step = int(100 * (len(self.fitted) + next(fitting)) / len(self.roster))
                    yield
            except StopIteration as end:
                model, out_of_fold = end.value
        held_out = {split: self._scores(model, split) for split in self._rows if split != "train"}
        self._keep(name, model, {"train": out_of_fold} | held_out)

    def _fit_or_take(self, name: str, allowance: Allowance) -> Generator[None, None, bool]:
        """Whether the member came from another job. Under a time limit, each job has its own."""
        shared, is_limited = self.problem.shared, self.model.keys.seconds is not None
        is_own = self.roster[name].follows_objective or is_limited or self.folds.as_released
        if shared is None or is_own:
            yield from self._fit(name, allowance)
            return False
        with ExitStack() as stack:
            while not shared.claim(name, stack):
                yield
            if (saved := shared.read(name)) is not None:
                self._keep(name, restore_member(saved["member"]), saved["scores"])
                return True
            yield from self._fit(name, allowance)
            scores = {split: own[name] for split, own in self.scores.items()}
            shared.write(name, {"member": self.fitted[name].get_extra_state(), "scores": scores})
        return False

    def advance(self, epoch: int) -> Iterator[None]:
        if len(self.fitted) == epoch:
            return
        name, allowance = list(self.roster)[epoch - 1], Allowance(self._allowance(epoch - 1))
        is_taken = yield from self._fit_or_take(name, allowance)
        criterion = self.folds.criterion
        self._followed = fit_blend(self.model, self.fitted, self.scores["train"], self.folds)
        if not self.folds.has_many_classes:
            self._calibrate()
        log.info(
            "Member %d of %d, %s: %s %.4g out of fold, %s.",
            epoch,
            len(self.roster),
            name,
            criterion.objective.name,
            float(criterion.risk(self.scores["train"][name])),
            "from another job" if is_taken else f"in {allowance.elapsed:.1f} s",
        )
        self.step = 100 * epoch // len(self.roster)
        if epoch < self.epochs and self._allowance(epoch) < LEAST_SECONDS:
            self.epochs = epoch
        if self.folds.has_many_classes and epoch == self.epochs:  # it costs as much as a member
            self._calibrate()
        yield

    def _scores(self, member: nn.Module, split: str) -> Tensor:
        inputs = self.problem.splits[split].inputs
        documents = inputs.documents if isinstance(inputs, DocumentInputs) else None
        return scores_of(member, self._rows[split], documents)

    def _calibrate(self) -> None:
        if not self.folds.is_regression and len(self.folds.rows) >= CALIBRATED_FROM:
            calibrate_blend(self.model, self.scores["train"], self.folds)
            self._followed = 1.0

    def _outputs(self, name: str) -> Tensor:
        scores = [self.scores[name][member] for member in self.model.members]
        return self.model.combine(scores, len(self._rows[name]))

    def evaluate(self, name: str, after_chunk: Callable[[int], None]) -> Evaluation:
        return self.judge(name, self._outputs(name))

    def out_of_fold(self) -> Tensor:
        return self._outputs("train")

    def facts(self) -> dict[str, Any]:
        return {"out_of_fold": True}

    def members(self, evaluated: list[Risk]) -> list[dict[str, Any]]:
        weights = dict(zip(self.model.members, self.model.weights.tolist(), strict=True))
        criterion, rows = self.folds.criterion, []
        for member in self.fitted:
            for name, split in self.problem.splits.items():
                predictions = criterion.task.predictions(self.scores[name][member])
                result = self.runner.judge(predictions.to(self.runner.device), split.targets)
                row = measure(result, split, criterion.task, criterion.objective, evaluated).row
                head = {"member": member, "weight": weights.get(member, 0.0)}
                rows.append(head | {"split": "out_of_fold" if name == "train" else name} | row)
        return rows

    def remarks(self) -> list[str]:
        shares = zip(self.model.members, self.model.weights.tolist(), strict=True)
        title = "The blend" if self.settings.select is None else "The last epoch's blend"
        text = f"{title}: {', '.join(f'{name} {w:.2f}' for name, w in shares) or 'a constant'}."
        if (
            self.folds.is_regression
            and list(self.model.members) == ["linear"]
            and len(self.fitted) > 1
        ):
            text += " The other members added too little to tell from chance."
        if self._followed < 0.5:
            text += (
                f" Aiming at {self.problem.objective.name} gained too little out of fold to tell "
                "from noise, so these are mostly the best weights for the mean."
            )
        if left_out := [name for name in self.roster if name not in self.fitted]:
            text += f" model.seconds left no time for {', '.join(left_out)}."
        return [text, *self._rows_held()]

    def _rows_held(self) -> list[str]:
        """Which files hold the training rows, as the kernel member does, and how to avoid it."""
        if "kernel" not in self.fitted:
            return []
        text = HOLD_ROWS
        if not self.model.holds_rows:
            text = "checkpoint.pt holds the training rows' inputs, and model.pt does not."
        if self.settings.select is not None:
            text += " best.pt may hold them."
        others = ",".join(name for name in self.roster if name != "kernel") or "trees"
        return [f"{text} To leave them out, train with 'model.members=[{others}]'."]

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "members": {name: member.get_extra_state() for name, member in self.fitted.items()},
            "scores": self.scores,
            "epochs": self.epochs,
            "seconds": self._elapsed,
            "followed": self._followed,
            "as_released": self.folds.as_released,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.folds.as_released = state.get("as_released", True)
        self.roster = roster(self.folds, self.model.keys.members)
        self.model.load_state_dict(state["model"])
        self.fitted = {name: restore_member(saved) for name, saved in state["members"].items()}
        self.scores, self.epochs, self._earlier = state["scores"], state["epochs"], state["seconds"]
        self.step, self._followed = 100 * len(self.fitted) // len(self.roster), state["followed"]
