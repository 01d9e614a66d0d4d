"""The one training loop: train an epoch, evaluate every risk, record, checkpoint."""

import time
from typing import Any

import torch

from riskrun import risks
from riskrun.data.split import Data
from riskrun.errors import Diverged, InputError, last_line, require_extra
from riskrun.progress import Progress, log
from riskrun.risks import Risk
from riskrun.risks.sample import expectation
from riskrun.runs import RunFolder
from riskrun.training.history import History, weights_of
from riskrun.training.interrupts import Interrupts
from riskrun.training.learner import Evaluation, Learner
from riskrun.training.settings import Settings
from riskrun.training.stepper import Stepper
from riskrun.training.update import stationarity_bound
from riskrun.training.world import World

#: Checkpoints are spaced by this many times what one takes to write, within these seconds.
CHECKPOINT_SPACING, CHECKPOINT_SECONDS = 20, (0.5, 600)


class Trainer:
    """Making one checks that the parts fit. ``evaluated`` includes the objective and ``select``."""

    def __init__(
        self,
        learner: Learner,
        data: Data,
        objective: Risk,
        evaluated: list[Risk],
        settings: Settings,
    ) -> None:
        self.learner, self.objective, self.risks = learner, objective, evaluated
        self.settings, self.epochs = settings, int(settings.epochs)
        self.world, self.history = World.current(), History()
        self.splits = {name: split.to(learner.device) for name, split in data.splits.items()}
        self.loss_bound = settings.loss_bound or learner.loss.bound
        self.judged_on = "val" if "val" in self.splits else "test"
        if settings.select and self.judged_on not in self.splits:
            raise InputError("select needs held-out examples. Set dataset.val_fraction=0.2.")
        if settings.clip and self.loss_bound is None:
            raise InputError("clip=true needs loss_bound, the value to clip at.")
        if settings.tensorboard:
            require_extra("tensorboard", "tensorboard", "tensorboard=true")
        with learner.session():
            learner.check(self.splits["train"], seed=settings.seed)
        self.stepper = Stepper(learner, self.splits["train"], objective, settings, self.world)
        self.latest: dict[str, Evaluation] = {}
        self._folder: RunFolder | None = None
        self._board: Any = None
        self._next_checkpoint, self._best_is_saved = 0.0, False

    def restore(self, state: dict[str, Any], folder: RunFolder | None) -> None:
        try:
            self.stepper.load_state_dict(state["stepper"])
        except (RuntimeError, ValueError) as error:
            cause = last_line(error)
            raise InputError(f"Cannot resume: the model is not the saved one. {cause}") from None
        self.history.restore(state["history"], folder)

    def run(self, folder: RunFolder | None, identity: dict[str, Any]) -> None:
        """Train to the last epoch. ``identity`` goes into checkpoints, for resume to compare."""
        self._folder, self._identity = folder, identity
        if folder is not None and self.settings.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(folder.tensorboard, purge_step=self.history.epoch + 1)
        # Workers get a signal at different steps, so they fall back on the last checkpoint.
        self._interrupts = Interrupts(defer=folder is not None and self.world.size == 1)
        bar = Progress("Training", self.stepper.total, "steps", self.stepper.step)
        try:
            with self.learner.session(), self._interrupts, bar:
                while self.history.epoch < self.epochs:
                    self._epoch(self.history.epoch + 1, bar)
                    self._stop_if_asked()
                self.latest = self.latest or self._evaluate()
        except Diverged:
            self._save_best()
            raise
        finally:
            if self._board is not None:
                self._board.close()

    def _epoch(self, epoch: int, bar: Progress) -> None:
        timings, started = self.history.timings, time.perf_counter()
        if self.stepper.step < epoch * self.stepper.per_epoch:
            for _ in self.stepper.finish_epoch():
                bar.advance(quiet=True)
                self._stop_if_asked()
        self._require_finite(self.stepper.is_finite(), "training", epoch)
        trained = time.perf_counter()
        self.latest = self._evaluate()
        rows = [self._measure(epoch, name, result) for name, result in self.latest.items()]
        self._record(epoch, rows)
        timings["training"] += trained - started
        timings["evaluation"] += time.perf_counter() - trained

        figures = "  ".join(f"{row['split']} {row['objective']:.4g}" for row in rows)
        if "accuracy" in rows[-1]:
            figures += f"  {rows[-1]['split']} accuracy {rows[-1]['accuracy']:.1%}"
        ends = epoch in (0, self.epochs)
        bar.status(f"epoch {epoch}/{self.epochs}  {self.objective.name}: {figures}", force=ends)
        if ends or time.monotonic() >= self._next_checkpoint:
            self._checkpoint()

    def _evaluate(self) -> dict[str, Evaluation]:
        return {
            name: self.learner.evaluate(split, self.world, lambda _: self._stop_if_asked())
            for name, split in self.splits.items()
        }

    def _require_finite(self, finite: bool, split: str, epoch: int) -> None:
        if not finite:
            advice = (
                "Try a lower lr, or max_step=0.5." if epoch else "Check the model and the loss."
            )
            raise Diverged(f"A {split} loss became NaN or infinite in epoch {epoch}. {advice}")

    def _measure(self, epoch: int, name: str, result: Evaluation) -> dict[str, Any]:
        weights = self.splits[name].weights
        values = risks.evaluate(self.risks, result.losses, weights)
        extra = [*result.losses.aminmax()]
        if result.correct is not None:
            extra.append(
                expectation(result.correct, None if weights is None else weights / weights.sum())
            )
        numbers = torch.stack([*values.values(), *extra]).tolist()  # one transfer from the device
        least, most, *accuracy = numbers[len(values) :]
        self._require_finite(-torch.inf < least <= most < torch.inf, name, epoch)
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
                *(epoch, least, most, self.loss_bound),
            )
        measured = dict(zip(values, numbers, strict=False))
        head = {"epoch": epoch, "split": name, "objective": measured[self.objective.name]}
        return head | dict(zip(["accuracy"], accuracy, strict=False)) | measured

    def _record(self, epoch: int, rows: list[dict[str, Any]]) -> None:
        history, settings, stepper = self.history, self.settings, self.stepper
        history.epoch = epoch
        history.log("metrics", rows, self._folder)
        if epoch == 0:
            history.first_objective = rows[0]["objective"] / stepper.gradient.unit
        elif settings.schedule == "theory":
            steps = stepper.step
            mean = float(stepper.update.squared_norms) / steps
            bound = stationarity_bound(settings, history.first_objective, steps, stepper.total)
            row = {"epoch": epoch, "steps": steps, "mean_squared_gradient_norm": mean}
            history.log("theory", [row | {"bound": bound}], self._folder)
        if settings.select:
            value = next(row[settings.select] for row in rows if row["split"] == self.judged_on)
            if history.best is None or value < history.best["value"]:
                history.best = {
                    "epoch": epoch,
                    "value": value,
                    "weights": weights_of(self.learner.model),
                    "losses": {
                        name: result.losses.cpu().clone() for name, result in self.latest.items()
                    },
                }
                self._best_is_saved = False
        for row in rows if self._board is not None else []:
            for key in list(row)[2:]:
                self._board.add_scalar(f"{key}/{row['split']}", row[key], epoch)

    def _save_best(self) -> None:
        if self._folder is not None and self.history.best and not self._best_is_saved:
            self._folder.write_weights("best", self.history.best["weights"])
            self._best_is_saved = True

    def _checkpoint(self) -> None:
        if self._folder is None:
            return
        started = time.monotonic()
        state = {"stepper": self.stepper.state_dict(), "history": vars(self.history)}
        self._folder.write_checkpoint({"identity": self._identity, **state})
        self._save_best()
        spacing = CHECKPOINT_SPACING * (time.monotonic() - started)
        least, most = CHECKPOINT_SECONDS
        self._next_checkpoint = time.monotonic() + min(max(spacing, least), most)

    def _stop_if_asked(self) -> None:
        if self._interrupts.requested:
            if self.stepper.is_finite():
                self._checkpoint()
            raise KeyboardInterrupt
