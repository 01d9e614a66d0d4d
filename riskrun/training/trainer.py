"""The trainer's state: what it has measured, and all that it needs to resume."""

import math
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from torch import Tensor

from riskrun.data.split import Split
from riskrun.errors import Diverged, InputError, last_line, require_extra
from riskrun.files import csv_text
from riskrun.progress import Progress, log
from riskrun.risks import Risk
from riskrun.training.devices import World
from riskrun.training.metrics import ACCURACIES, WORST_GROUP, Measurer, as_cost
from riskrun.training.runner import Evaluation, weights_of
from riskrun.training.settings import Settings
from riskrun.training.solver import Solver


@dataclass
class Best:
    """The epoch that ``select`` prefers so far, with each split's losses and predictions."""

    epoch: int
    value: float
    weights: dict[str, Any]
    losses: dict[str, Tensor]
    predictions: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class History:
    """What a run has measured so far."""

    #: The last epoch evaluated. Epoch 0 is the initial model.
    epoch: int = -1
    #: The text of ``metrics.csv`` and ``theory.csv``, an epoch at a time.
    logs: dict[str, list[str]] = field(default_factory=dict)
    #: The training objective at epoch 0, in units of the loss's scale.
    first_objective: float = 0.0
    best: Best | None = None
    #: The first epoch with a test loss outside [0, D], which voids the intervals.
    out_of_bounds: int | None = None
    timings: dict[str, float] = field(default_factory=lambda: {"training": 0.0, "evaluation": 0.0})
    #: The lowest figure on ``val`` that ``patience`` has seen, and its epoch.
    least: float = math.inf
    improved: int = 0
    #: ``patience`` or ``callback``, once that has ended the run early.
    stopped: str | None = None

    def text(self, log: str) -> str:
        return "".join(self.logs[log])


class Identity(NamedTuple):
    """What must not change between two sittings: the fixed settings, and the data's hash.

    ``labels`` is the hash of the examples' groups, clusters and times, and of all a ``Dataset``'s
    items. Format 1 has none.
    """

    settings: dict[str, Any]
    data: str
    labels: str | None = None


class Checkpoint(NamedTuple):
    identity: Identity
    solver: dict[str, Any]
    history: History


class Interrupts:
    """Sets ``requested`` at the first signal, and raises at the second, or at once if told to.

    Signals that somebody else handles are left alone: submitit, for one, must ignore Slurm's
    SIGTERM in order to requeue. Its warning signal is held back until the run has been saved.
    """

    def __init__(self, defer: bool) -> None:
        self.requested, self._defer = False, defer
        self._earlier: dict[int, Any] = {}
        self._held: int | None = None

    def _handle(self, *_: object) -> None:
        if self.requested or not self._defer:
            raise KeyboardInterrupt
        self.requested = True
        log.warning("Stopping after this step. Interrupt again to stop at the last checkpoint.")

    def _hold(self, number: int, _: object) -> None:
        self.requested, self._held = True, number

    def stop(self) -> None:
        """Act on the request, now that the run is saved."""
        if self._held is None:
            raise KeyboardInterrupt
        number, self._held, self.requested = self._held, None, False
        self._earlier[number](number, None)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.getsignal(number)
                if handler in (signal.SIG_DFL, signal.default_int_handler):
                    self._earlier[number] = signal.signal(number, self._handle)
            for name in ("SIGUSR1", "SIGUSR2") if self._defer else ():
                if (warning := getattr(signal, name, None)) is not None:
                    owner = getattr(signal.getsignal(warning), "__module__", "")
                    if owner.startswith("submitit"):
                        self._earlier[warning] = signal.signal(warning, self._hold)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        if self._held is not None:
            self.stop()


#: Takes an epoch's rows of ``metrics.csv``, and returns true to stop the run.
Callback = Callable[[pd.DataFrame], Any]
Rows = list[dict[str, Any]]


def _is_true(answer: Any) -> bool:
    """Only a truth value counts, so that the result of a logging call does not stop a run."""
    if hasattr(answer, "item") and np.prod(answer.shape) == 1:
        answer = answer.item()
    return answer is True


class Stopping:
    """Sees each epoch once it is recorded, and notes in the history why the run is to stop."""

    def __init__(self, settings: Settings, world: World, callbacks: Sequence[Callback]) -> None:
        self._patience, self._watched = settings.patience, settings.select or "objective"
        self._world, self._callbacks = world, callbacks
        #: Only the leading worker has the callbacks, and the others must wait for its answer.
        self._asks = world.lead(lambda: bool(callbacks))

    def see(self, history: History, rows: Rows, is_last: bool) -> None:
        is_stale = self._is_stale(history, rows)
        is_asked = self._asks and self._world.lead(lambda: self._call(rows))
        if not is_last and (is_stale or is_asked):
            history.stopped = "patience" if is_stale else "callback"

    def _is_stale(self, history: History, rows: Rows) -> bool:
        if self._patience is None:
            return False
        value = next(row[self._watched] for row in rows if row["split"] == "val")
        if (cost := as_cost(self._watched, value)) < history.least:
            history.least, history.improved = cost, history.epoch
        return history.epoch - history.improved >= self._patience

    def _call(self, rows: Rows) -> bool:
        answers = [callback(pd.DataFrame(rows)) for callback in self._callbacks]
        return any(map(_is_true, answers))


def why_stopped(history: History, settings: Settings, objective: str) -> list[str]:
    """The closing lines' sentence on a run that stopped early, if it did."""
    if history.stopped is None:
        return []
    if history.stopped == "callback":
        return [f"The callback stopped the run after epoch {history.epoch}."]
    watched = objective if settings.select in (None, "objective") else settings.select
    text = (
        f"patience={settings.patience} stopped the run after epoch {history.epoch}: {watched} on "
        f"val was best in epoch {history.improved}."
    )
    return [text if settings.select else f"{text} select=objective would keep that epoch's model."]


#: A split's largest groups get curves, up to this many.
MAX_GROUPS = 50


class Board:
    """``settings`` are flat. What an earlier sitting wrote from ``first_epoch`` on is dropped."""

    def __init__(
        self, path: Path, splits: dict[str, Split], settings: Mapping[str, Any], first_epoch: int
    ) -> None:
        from torch.utils.tensorboard import SummaryWriter
        from torch.utils.tensorboard.summary import hparams

        writer: Any = SummaryWriter(path, purge_step=first_epoch)
        self._writer = writer
        self._splits = splits
        self._groups = {
            name: _largest(split.groups)
            for name, split in splits.items()
            if split.groups is not None
        }
        plain = {
            key: value if isinstance(value, bool | int | float) else str(value)
            for key, value in settings.items()
            if value is not None
        }
        # add_hparams would put them in a run of their own, apart from the curves.
        for summary in hparams(plain, {f"objective/{name}": 0 for name in splits}):
            writer.file_writer.add_summary(summary)
        lines = [f"    {key}: {value}".replace("\n", " ") for key, value in plain.items()]
        self._writer.add_text("settings", "\n".join(lines), first_epoch)

    def add(
        self, rows: list[dict[str, Any]], results: dict[str, Evaluation], rate: float | None
    ) -> None:
        """One epoch: its rows of ``metrics.csv``, their losses, and the rate of its last step."""
        epoch = rows[0]["epoch"]
        for row in rows:
            for key in list(row)[2:]:
                self._writer.add_scalar(f"{key}/{row['split']}", row[key], epoch)
        if rate is not None:
            self._writer.add_scalar("lr", rate, epoch)
        for name in self._groups:
            losses, predicted = results[name]
            self._add_groups("loss", name, losses, epoch)
            targets = self._splits[name].targets
            if predicted is not None and not targets.is_floating_point():
                correct = predicted.eq(targets)
                self._add_groups("accuracy", name, correct.double(), epoch)

    def _add_groups(self, what: str, name: str, values: Tensor, epoch: int) -> None:
        split = self._splits[name]
        assert split.group_codes is not None
        codes = split.group_codes.numpy(force=True)
        weights = np.ones(len(split)) if split.weights is None else split.weights.numpy(force=True)
        totals = np.bincount(codes, weights)
        sums = np.bincount(codes, weights * values.numpy(force=True))
        for code, group in self._groups[name].items():
            if totals[code]:
                mean = sums[code] / totals[code]
                self._writer.add_scalar(f"{name}_group_{what}/{group}", mean, epoch)

    def close(self) -> None:
        self._writer.close()


def _largest(groups: np.ndarray) -> dict[int, str]:
    """The names of the groups that get curves, by their codes."""
    names, sizes = np.unique(groups, return_counts=True)
    return {int(code): str(names[code]) for code in np.argsort(-sizes, kind="stable")[:MAX_GROUPS]}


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
