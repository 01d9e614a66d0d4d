"""The solver of ``model=auto``. An epoch fits one more member, and blends all so far."""

import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from riskrun.data.randomness import derive
from riskrun.data.tables.encoder import CodedInputs
from riskrun.errors import InputError, amount
from riskrun.models.blend import Blend, MemberModel, restore_member
from riskrun.models.text import DocumentInputs
from riskrun.progress import log
from riskrun.risks import Risk
from riskrun.training.blend.catalog import choose_members
from riskrun.training.blend.member import BlendRecipe, Folds, TimeBudget, assign_folds
from riskrun.training.blend.weights import MIN_CALIBRATION_ROWS, calibrate_blend, fit_blend
from riskrun.training.criterion import Criterion, table_of
from riskrun.training.metrics import SplitMetrics
from riskrun.training.runner import AfterChunk, Evaluation
from riskrun.training.solver import Problem, Solver

#: The share of a time limit that is planned for fitting. The rest is for blending and evaluating.
FITTING_SHARE = 0.8
#: A member with less time than this would add nothing.
MIN_SECONDS = 0.5


class BlendSolver(Solver):
    """Fits a blend.

    The training split is evaluated out of fold, since in-sample losses would be too optimistic.
    """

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
        self.folds = self._make_folds(criterion)
        #: The members to fit, in order, and the models of those that are done.
        self.planned = choose_members(self.folds, model.keys.members)
        self.fitted: dict[str, MemberModel] = {}
        #: The scores by split and then by member.
        self.scores: dict[str, dict[str, Tensor]] = {name: {} for name in self._rows}
        self.epochs, self.total = len(self.planned), 100
        self._seconds_before_resume, self._clock = 0.0, TimeBudget()
        #: How far the blend follows the objective rather than the mean, from 0 to 1.
        self._followed = 1.0
        if criterion.is_regression:  # from the members' standardised scores to the task's scale
            task, standardised = self.runner.task, criterion.task
            model.calibration.slopes[:] = standardised.scale / task.scale
            model.calibration.offsets[:] = (standardised.shift - task.shift) / task.scale
        model.intercept = criterion.baseline()

    def _make_folds(self, criterion: Criterion) -> Folds:
        inputs, count, seed = self.split.inputs, self.model.keys.folds, self.settings.seed
        fold = assign_folds(criterion.examples, count, seed, stratify=not criterion.is_regression)
        coded = inputs.codes if isinstance(inputs, CodedInputs) else []
        folds = Folds.of(self._rows["train"], criterion, fold, coded)
        if isinstance(inputs, DocumentInputs):
            return replace(folds, documents=inputs.documents, are_features=inputs.text_only)
        return replace(folds, are_features=self.problem.whole is not None)

    # Fitting

    def advance(self, epoch: int) -> Iterator[None]:
        if len(self.fitted) == epoch:
            return
        name, budget = list(self.planned)[epoch - 1], TimeBudget(self._next_seconds())
        is_reused = yield from self._fit_or_reuse(name, budget)
        criterion = self.folds.criterion
        self._followed = fit_blend(self.model, self.fitted, self.scores["train"], self.folds)
        if not self.folds.has_many_classes:
            self._calibrate()
        log.info(
            "Member %d of %d, %s: %s %s out of fold, %s.",
            epoch,
            len(self.planned),
            name,
            criterion.objective.name,
            amount(float(criterion.risk(self.scores["train"][name]))),
            "from another job" if is_reused else f"in {budget.elapsed:.1f} s",
        )
        self.step = 100 * epoch // len(self.planned)
        if epoch < self.epochs and self._next_seconds() < MIN_SECONDS:
            self.epochs = epoch
        if self.folds.has_many_classes and epoch == self.epochs:  # it costs as much as a member
            self._calibrate()
        yield

    @property
    def _elapsed(self) -> float:
        return self._seconds_before_resume + self._clock.elapsed

    def _next_seconds(self) -> float:
        """The seconds for the next member.

        If time is short, the last members are skipped, so that the others get enough.
        """
        if self.model.keys.seconds is None:
            return math.inf
        left = FITTING_SHARE * (self.model.keys.seconds - self._elapsed)
        costs = [member.cost for member in self.planned.values()][len(self.fitted) :]
        return min(left, max(left * costs[0] / sum(costs), 2 * MIN_SECONDS))

    def _fit_or_reuse(self, name: str, budget: TimeBudget) -> Generator[None, None, bool]:
        """Get a member, and return whether another job of the sweep had already fitted it."""
        shared = self.problem.shared
        is_same_in_all_jobs = (
            not self.planned[name].follows_objective
            and self.model.keys.seconds is None
            and self.folds.recipe == BlendRecipe()
        )
        if shared is None or not is_same_in_all_jobs:
            yield from self._fit(name, budget)
            return False
        with ExitStack() as stack:
            while not shared.claim(name, stack):  # another job is fitting it
                yield
            if (saved := shared.read(name)) is not None:
                self._keep(name, restore_member(saved["member"]), saved["scores"])
                return True
            yield from self._fit(name, budget)
            scores = {split: by_member[name] for split, by_member in self.scores.items()}
            shared.write(name, {"member": self.fitted[name].state, "scores": scores})
        return False

    @cached_property
    def _folds_under_mean(self) -> Folds:
        return replace(self.folds, criterion=self.folds.criterion.under_mean())

    def _fit(self, name: str, budget: TimeBudget) -> Iterator[None]:
        member = self.planned[name]
        folds = self.folds if member.follows_objective else self._folds_under_mean
        with closing(member.fit(folds, derive(self.settings.seed, name), budget)) as fitting:
            try:
                while True:
                    self.step = int(100 * (len(self.fitted) + next(fitting)) / len(self.planned))
                    yield
            except StopIteration as end:
                model, out_of_fold = end.value
        held_out = {split: self._predict(model, split) for split in self._rows if split != "train"}
        self._keep(name, model, {"train": out_of_fold} | held_out)

    def _predict(self, model: MemberModel, split: str) -> Tensor:
        inputs = self.problem.splits[split].inputs
        documents = inputs.documents if isinstance(inputs, DocumentInputs) else None
        return model(self._rows[split], documents)

    def _keep(self, name: str, model: MemberModel, scores: dict[str, Tensor]) -> None:
        self.fitted[name] = model
        for split, on_split in scores.items():
            self.scores[split][name] = on_split

    def _calibrate(self) -> None:
        if not self.folds.criterion.is_regression and len(self.folds.rows) >= MIN_CALIBRATION_ROWS:
            calibrate_blend(self.model, self.scores["train"], self.folds)
            self._followed = 1.0

    # Results

    def _outputs(self, split: str) -> Tensor:
        scores = [self.scores[split][member] for member in self.model.members]
        return self.model.combine(scores, len(self._rows[split]))

    @property
    def _weights(self) -> dict[str, float]:
        return dict(zip(self.model.members, self.model.weights.tolist(), strict=True))

    def evaluate(self, name: str, after_chunk: AfterChunk) -> Evaluation:
        return self.score_outputs(name, self._outputs(name))

    def out_of_fold(self) -> Tensor:
        return self._outputs("train")

    def facts(self) -> dict[str, Any]:
        return {"out_of_fold": True}

    def members(self, evaluated: list[Risk]) -> list[dict[str, Any]]:
        criterion, rows = self.folds.criterion, []
        for member in self.fitted:
            for name, split in self.problem.splits.items():
                predictions = criterion.task.predictions(self.scores[name][member])
                result = self.runner.score(predictions.to(self.runner.device), split.targets)
                row = SplitMetrics(split, criterion.task, criterion.objective, evaluated)(
                    result
                ).row
                head = {"member": member, "weight": self._weights.get(member, 0.0)}
                rows.append(head | {"split": "out_of_fold" if name == "train" else name} | row)
        return rows

    def remarks(self) -> list[str]:
        title = "The blend" if self.settings.select is None else "The last epoch's blend"
        weights = ", ".join(f"{name} {weight:.2f}" for name, weight in self._weights.items())
        text = f"{title}: {weights or 'a constant'}."
        is_linear_alone = list(self.model.members) == ["linear"] and len(self.fitted) > 1
        if self.folds.criterion.is_regression and is_linear_alone:
            text += " The other members added too little to tell from chance."
        if self._followed < 0.5:
            text += (
                f" Aiming at {self.problem.objective.name} gained too little out of fold to tell "
                "from noise, so these are mostly the best weights for the mean."
            )
        if left_out := [name for name in self.planned if name not in self.fitted]:
            text += f" model.seconds left no time for {', '.join(left_out)}."
        return [text]

    # Checkpoints

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "members": {name: member.state for name, member in self.fitted.items()},
            "scores": self.scores,
            "epochs": self.epochs,
            "seconds": self._elapsed,
            "followed": self._followed,
            "recipe": asdict(self.folds.recipe),
            "min_rows": self.folds.min_rows,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.folds.recipe = BlendRecipe(**state["recipe"])
        criterion = self.folds.criterion
        criterion.task = replace(criterion.task, min_rows=state["min_rows"])
        self.planned = choose_members(self.folds, self.model.keys.members)
        self.model.load_state_dict(state["model"])
        self.fitted = {name: restore_member(saved) for name, saved in state["members"].items()}
        self.scores, self.epochs = state["scores"], state["epochs"]
        self._seconds_before_resume, self._followed = state["seconds"], state["followed"]
        self.step = 100 * len(self.fitted) // len(self.planned)
