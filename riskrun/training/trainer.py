"""The one training loop: let the solver work an epoch, evaluate, select, record, checkpoint."""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from riskrun.errors import Diverged, InputError, last_line, require_extra
from riskrun.files import csv_text
from riskrun.progress import Progress, log
from riskrun.risks import Risk
from riskrun.training.board import Board
from riskrun.training.checkpoint import Best, Checkpoint, History, Identity
from riskrun.training.interrupts import Interrupts
from riskrun.training.measures import ACCURACIES, WORST_GROUP, Measurer, as_cost
from riskrun.training.runner import Evaluation, weights_of
from riskrun.training.solver import Solver
from riskrun.training.stopping import Callback, Stopping

if TYPE_CHECKING:
    from riskrun.runs import RunFolder

#: Checkpoints are spaced by this many times what one takes to write, within these seconds.
CHECKPOINT_SPACING, CHECKPOINT_SECONDS = 20, (0.5, 600)


class Trainer:
    """``evaluated`` includes the objective and the risk that ``select`` names."""

    def __init__(self, solver: Solver, evaluated: list[Risk]) -> None:
        problem = solver.problem
        self.solver, self.risks, self.objective = solver, evaluated, problem.objective
        self.runner, self.splits, self.world = problem.runner, problem.splits, problem.world
        #: Runs the model that is saved, on the data's own inputs.
        self.whole = problem.whole or problem.runner
        self.settings = settings = solver.settings
        self.history = History()
        self.loss_bound = settings.loss_bound or self.runner.loss.bound
        self.judged_on = "val" if "val" in self.splits else "test"
        if settings.select and self.judged_on not in self.splits:
            raise InputError("select needs held-out examples. Set dataset.val_fraction=0.2.")
        if settings.patience and "val" not in self.splits:
            raise InputError("patience watches the val split. Set dataset.val_fraction=0.2.")
        if settings.select in ACCURACIES:
            self._require_accuracy(settings.select)
        if settings.clip and self.loss_bound is None:
            raise InputError("clip=true needs loss_bound, the value to clip at.")
        if settings.tensorboard:
            require_extra("tensorboard", "tensorboard", "tensorboard=true")
        self._measurers = {
            name: Measurer(split, self.runner.task, self.objective, evaluated)
            for name, split in self.splits.items()
        }
        self.latest: dict[str, Evaluation] = {}
        self._folder: RunFolder | None = None
        self._board: Board | None = None
        self._next_checkpoint, self._best_is_saved = 0.0, False

    def _require_accuracy(self, name: str) -> None:
        if self.runner.task.classes is None:
            raise InputError(f"select={name} needs classes, and this is a regression. Name a risk.")
        if name == WORST_GROUP and self.splits[self.judged_on].groups is None:
            raise InputError(f"select={name} needs groups. Set dataset.group.")

    def as_begun(self, row: dict[str, Any]) -> dict[str, Any]:
        """A run that began before there was a column for the worst group goes on without it."""
        first = self.history.logs.get("metrics")
        if first is None or WORST_GROUP in first[0]:
            return row
        return {name: value for name, value in row.items() if name != WORST_GROUP}

    def restore(self, checkpoint: Checkpoint, folder: "RunFolder | None") -> None:
        """Go back to a checkpoint. Later rows are dropped, since they will be computed again."""
        try:
            self.solver.load_state_dict(checkpoint.solver)
        except (RuntimeError, ValueError) as error:
            cause = last_line(error)
            raise InputError(f"Cannot resume: the model is not the saved one. {cause}") from None
        self.history = checkpoint.history
        if folder is not None:
            for name in self.history.logs:
                folder.write_log(name, self.history.text(name), append=False)

    def run(
        self,
        folder: "RunFolder | None" = None,
        identity: Identity | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        """Train to the end. ``identity`` goes into checkpoints, for resume to compare."""
        self._folder, self._identity, solver = folder, identity, self.solver
        self._stopping = Stopping(self.settings, self.world, callbacks)
        if folder is not None and identity is not None and self.settings.tensorboard:
            first = self.history.epoch + 1
            self._board = Board(folder.tensorboard, self.splits, identity.settings, first)
        # Workers get a signal at different steps, so they fall back on the last checkpoint.
        self._interrupts = Interrupts(defer=folder is not None and self.world.size == 1)
        bar = Progress("Training", solver.total, solver.unit, solver.step)
        try:
            with self.runner.session(), self._interrupts, bar:
                while self.history.epoch < solver.epochs and not self.history.stopped:
                    self._epoch(self.history.epoch + 1, bar)
                    self._stop_if_asked()
                self.latest = self.latest or self._evaluate()
        except Diverged:
            self._save_best()
            raise
        finally:
            if self._board is not None:
                self._board.close()
        self._save_best()

    def _epoch(self, epoch: int, bar: Progress) -> None:
        timings, started = self.history.timings, time.perf_counter()
        shown = self.solver.step
        for _ in self.solver.advance(epoch) if epoch else ():
            bar.advance(self.solver.step - shown, quiet=True)
            shown = self.solver.step
            self._stop_if_asked()
        self._require_finite(self.solver.is_finite(), "training", epoch)
        trained = time.perf_counter()
        self.latest = self._evaluate()
        rows = [self._measure(epoch, name, result) for name, result in self.latest.items()]
        self._record(epoch, rows)
        timings["training"] += trained - started
        timings["evaluation"] += time.perf_counter() - trained
        self._stopping.see(self.history, rows, is_last=epoch == self.solver.epochs)

        figures = "  ".join(f"{row['split']} {row['objective']:.4g}" for row in rows)
        if "accuracy" in rows[-1]:
            figures += f"  {rows[-1]['split']} accuracy {rows[-1]['accuracy']:.1%}"
        ends = epoch in (0, self.solver.epochs) or bool(self.history.stopped)
        reached = f"{self.solver.epoch_name} {epoch}/{self.solver.epochs}"
        text = f"{reached}  {self.objective.name}: {figures}"
        bar.status(text, force=ends)
        if ends or self.solver.saves_every_epoch or time.monotonic() >= self._next_checkpoint:
            self._checkpoint()

    def _evaluate(self) -> dict[str, Evaluation]:
        return {
            name: self.solver.evaluate(name, lambda _: self._stop_if_asked())
            for name in self.splits
        }

    def _require_finite(self, finite: bool, split: str, epoch: int) -> None:
        if not finite:
            advice = self.solver.if_unstable if epoch else "Check the model and the loss."
            raise Diverged(f"A {split} loss became NaN or infinite in epoch {epoch}. {advice}")

    def _measure(self, epoch: int, name: str, result: Evaluation) -> dict[str, Any]:
        row, least, most = self._measurers[name](result)
        self._require_finite(-math.inf < least <= most < math.inf, name, epoch)
        checked = name == "test" and self.loss_bound is not None and not self.settings.clip
        if (
            checked
            and self.history.out_of_bounds is None
            and not 0 <= least <= most <= (self.loss_bound or 0)
        ):
            self.history.out_of_bounds = epoch
            log.warning(
                "In epoch %d the test losses reach from %.4g to %.4g, outside [0, loss_bound=%g], "
                "so this run earns no intervals. clip=true bounds the clipped loss instead.",
                epoch,
                least,
                most,
                self.loss_bound,
            )
        return {"epoch": epoch, "split": name} | self.as_begun(row)

    def _log(self, name: str, rows: list[dict[str, Any]]) -> None:
        started = name in self.history.logs
        text = csv_text(([] if started else [list(rows[0])]) + [list(row.values()) for row in rows])
        self.history.logs.setdefault(name, []).append(text)
        if self._folder is not None:
            self._folder.write_log(name, text, append=started)

    def _record(self, epoch: int, rows: list[dict[str, Any]]) -> None:
        history = self.history
        history.epoch = epoch
        self._log("metrics", rows)
        if epoch == 0:
            history.first_objective = rows[0]["objective"] / self.runner.loss.unit(self.runner.task)
        else:
            for name, row in self.solver.log_rows(history.first_objective).items():
                self._log(name, [{"epoch": epoch} | row])
        if select := self.settings.select:
            value = next(row[select] for row in rows if row["split"] == self.judged_on)
            if history.best is None or as_cost(select, value) < as_cost(select, history.best.value):
                self._keep_as_best(epoch, value)
        if self._board is not None:
            self._board.add(rows, self.latest, self.solver.rate())

    def _keep_as_best(self, epoch: int, value: float) -> None:
        best = self.history.best = Best(epoch, value, weights_of(self.whole.model), {})
        for name, (losses, predicted) in self.latest.items():
            best.losses[name] = losses.cpu().clone()
            if predicted is not None:
                best.predictions[name] = predicted.cpu().clone()
        self._best_is_saved = False

    def _save_best(self) -> None:
        if self._folder is not None and self.history.best and not self._best_is_saved:
            self._folder.write_weights("best", self.history.best.weights)
            self._best_is_saved = True

    def _checkpoint(self) -> None:
        if self._folder is None or self._identity is None:
            return
        started = time.monotonic()
        state = self.solver.state_dict()
        self._folder.write_checkpoint(Checkpoint(self._identity, state, self.history))
        self._save_best()
        spacing = CHECKPOINT_SPACING * (time.monotonic() - started)
        least, most = CHECKPOINT_SECONDS
        self._next_checkpoint = time.monotonic() + min(max(spacing, least), most)

    def _stop_if_asked(self) -> None:
        if self._interrupts.requested:
            if self.solver.is_finite():
                self._checkpoint()
            self._interrupts.stop()
