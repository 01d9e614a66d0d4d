"""The one training loop: let the solver work an epoch, evaluate, select, record, checkpoint.

Epoch 0 is the initial model, which is only evaluated. All that the trainer has measured is in its
:class:`History`, which with the solver's state makes a :class:`Checkpoint`. So a resumed run ends
exactly as an uninterrupted one does.
"""

import math
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from riskrun.data.examples import Examples
from riskrun.errors import Diverged, InputError, amount, last_line, require_extra
from riskrun.files import csv_text
from riskrun.progress import Progress, log
from riskrun.risks import Risk
from riskrun.training.callbacks import Callback, Callbacks
from riskrun.training.loss_history import LossHistory
from riskrun.training.metrics import ACCURACIES, WORST_GROUP, SplitMetrics, as_cost, sampled_rows
from riskrun.training.runner import Evaluation, weights_of
from riskrun.training.solver import Solver

if TYPE_CHECKING:
    from riskrun.runs.run import Run

#: The time between checkpoints is ``CHECKPOINT_SPACING`` times the time to write one, clipped to
#: the range ``CHECKPOINT_SECONDS``.
CHECKPOINT_SPACING, CHECKPOINT_SECONDS = 20, (0.5, 600)
#: The most groups of a split that get curves in TensorBoard. The largest are taken.
MAX_PLOTTED_GROUPS = 50

Row = dict[str, Any]


@dataclass
class Best:
    """The epoch that ``select`` prefers so far, with its losses and predictions by split."""

    epoch: int
    value: float
    weights: dict[str, Any]
    losses: dict[str, Tensor]
    predictions: dict[str, Tensor] = field(default_factory=dict)
    #: Any parameters of the loss and of the objective.
    learnt: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class History:
    """What a run has measured so far. The fields' names are keys in ``checkpoint.pt``."""

    #: The last epoch evaluated.
    epoch: int = -1
    #: The text of each log (``metrics``, ``theory``, ``stages``), with one piece for each epoch.
    logs: dict[str, list[str]] = field(default_factory=dict)
    #: The training objective at epoch 0, divided by the loss's unit.
    first_objective: float = 0.0
    best: Best | None = None
    #: The first epoch with a test loss outside [0, ``loss_bound``], after which the run gets no
    #: intervals.
    out_of_bounds: int | None = None
    timings: dict[str, float] = field(default_factory=lambda: {"training": 0.0, "evaluation": 0.0})
    #: For ``patience``: the lowest cost on ``val`` so far, and the epoch that had it.
    least: float = math.inf
    improved: int = 0
    #: ``"patience"`` or ``"callback"``, if one of them ended the run early.
    stopped: str | None = None
    #: For ``history``: each training example's loss so far in the epoch under way.
    step_losses: Tensor | None = None

    def text(self, log: str) -> str:
        return "".join(self.logs[log])


class Identity(NamedTuple):
    """What must not change when a run is resumed."""

    #: The settings that define the experiment, by their flat keys.
    settings: dict[str, Any]
    #: A hash of the examples' inputs, targets, weights and ids.
    data: str
    #: A hash of their groups, clusters and times, and of all the items of a torch ``Dataset``.
    #: None if the checkpoint does not record one.
    labels: str | None = None


class Checkpoint(NamedTuple):
    identity: Identity
    solver: dict[str, Any]
    history: History


class Trainer:
    """Runs a solver to its end, and measures ``risks`` on every split after each epoch.

    ``risks`` must include the objective, and any risk that ``select`` names.
    """

    def __init__(self, solver: Solver, risks: list[Risk]) -> None:
        problem = solver.problem
        self.solver, self.risks, self.objective = solver, risks, problem.objective
        self.runner, self.splits, self.world = problem.runner, problem.splits, problem.world
        #: Runs the whole model, which is what is saved. ``runner`` leaves out any frozen features.
        self.whole = problem.whole or problem.runner
        self.settings, self.learnt = solver.settings, problem.learnt
        self.loss_bound = self.settings.loss_bound or self.runner.loss.bound
        #: The split on which ``select`` compares the epochs. Only a resumed run can lack ``val``.
        self.selects_on = "val" if "val" in self.splits else "test"
        self._check_settings()

        self.history = History()
        #: The current model's evaluation on each split.
        self.latest: dict[str, Evaluation] = {}
        self._metrics = {name: self._metrics_on(split) for name, split in self.splits.items()}
        #: For ``eval_size``: what takes the place of each large split before the last epoch.
        self.sampled: dict[str, SplitMetrics] = {}
        #: With ``history``, the leading worker has one.
        self.loss_history: LossHistory | None = None
        self._folder: Run | None = None
        self._board: _TensorBoardLog | None = None
        self._next_checkpoint, self._best_is_saved = 0.0, False

    def _check_settings(self) -> None:
        settings, select = self.settings, self.settings.select
        if settings.patience and "val" not in self.splits:
            raise InputError("patience watches the val split. Set dataset.val_fraction=0.2.")
        if select in ACCURACIES and self.runner.task.classes is None:
            raise InputError(
                f"select={select} needs classes, and this is a regression. Name a risk."
            )
        if select == WORST_GROUP and self.splits[self.selects_on].groups is None:
            raise InputError(f"select={select} needs groups. Set dataset.group.")
        if settings.clip and self.loss_bound is None:
            raise InputError("clip=true needs loss_bound, the value to clip at.")
        if settings.tensorboard:
            require_extra("tensorboard", "tensorboard", "tensorboard=true")

    @property
    def initial_objective(self) -> float:
        """The objective on the training split at epoch 0."""
        return self.history.first_objective * self.runner.loss.unit(self.runner.task)

    def restore(self, checkpoint: Checkpoint, folder: "Run | None") -> None:
        """Go back to a checkpoint. The logs lose any later rows, which will be computed again."""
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
        folder: "Run | None" = None,
        identity: Identity | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        """Train to the end, with logs and checkpoints in ``folder`` if there is one.

        ``identity`` is saved in the checkpoints. Only the leading worker is given ``callbacks``.
        """
        self._folder, self._identity = folder, identity
        self._callbacks = Callbacks(callbacks, self.solver, self.whole.model)
        self._has_callbacks = self.world.lead(lambda: bool(callbacks))
        solver, history = self.solver, self.history
        self._choose_samples()
        if folder is not None and identity is not None and self.settings.tensorboard:
            self._board = _TensorBoardLog(
                folder.tensorboard, self.splits, identity.settings, history.epoch + 1
            )
        if self.settings.history and self.world.leads:
            self._keep_losses(folder)
        # Several workers get a signal at different steps, so they fall back on the last checkpoint.
        self._interrupts = _Interrupts(defer=folder is not None and self.world.size == 1)
        bar = Progress("Training", solver.total, solver.unit, solver.step)
        try:
            with self.runner.session(), self._interrupts, bar:
                while history.epoch < solver.epochs and not history.stopped:
                    self._run_epoch(history.epoch + 1, bar)
                    self._stop_if_interrupted()
                self.latest = self.latest or self._evaluate({})  # if resumed after its last epoch
        except Diverged:
            self._save_best()
            raise
        finally:
            self.learnt.move(None)
            if self._board is not None:
                self._board.close()
        self._save_best()

    def _choose_samples(self) -> None:
        """Only a run that is sure to keep its last epoch can skip examples in the earlier ones."""
        settings = self.settings
        if not (size := settings.eval_size) or not self.solver.takes_steps:
            return
        if settings.select or settings.patience or self._has_callbacks or self.solver.reads_figures:
            log.info("Every epoch is evaluated in full, since more than the curves depend on it.")
            return
        for name, split in self.splits.items():
            if len(split) > size:
                sample = split.take(sampled_rows(split, size, "eval_size"))
                self.sampled[name] = self._metrics_on(sample.to(split.targets.device))

    def _metrics_on(self, split: Examples) -> SplitMetrics:
        return SplitMetrics(split, self.runner.task, self.objective, self.risks)

    def _keep_losses(self, folder: "Run | None") -> None:
        history, current = self.history, self.history.step_losses
        if current is None:
            current = torch.full((len(self.splits["train"]),), math.nan, dtype=torch.float32)
        history.step_losses = current.to(self.runner.device)
        path = None if folder is None else folder.path / "history.npy"
        self.loss_history = LossHistory(history.step_losses, path, max(history.epoch, 0))
        self.solver.after_step.append(self.loss_history.note_step)

    def _run_epoch(self, epoch: int, bar: Progress) -> None:
        solver, timings, started = self.solver, self.history.timings, time.perf_counter()
        if epoch > 0:
            self._train(epoch, bar)
        trained = time.perf_counter()

        sampled = self.sampled if epoch < solver.epochs else {}
        self.latest = self._evaluate(sampled)
        rows = {
            name: self._measure(epoch, name, metrics)
            for name, metrics in (self._metrics | sampled).items()
        }
        self._record(epoch, list(rows.values()))
        self._select(epoch, rows)
        solver.note_objective(rows.get("val", rows["train"])["objective"])
        timings["training"] += trained - started
        timings["evaluation"] += time.perf_counter() - trained

        self._stop_early(epoch, rows)
        is_first_or_last = epoch in (0, solver.epochs) or bool(self.history.stopped)
        bar.status(self._status(epoch, list(rows.values())), force=is_first_or_last)
        is_due = solver.saves_every_epoch or time.monotonic() >= self._next_checkpoint
        if is_first_or_last or is_due:
            self._checkpoint()

    def _train(self, epoch: int, bar: Progress) -> None:
        shown = self.solver.step
        self.learnt.track(self.solver.takes_steps)
        for _ in self.solver.advance(epoch):
            bar.advance(self.solver.step - shown, quiet=True)
            shown = self.solver.step
            self._stop_if_interrupted()
        if not self.solver.is_finite():
            raise self._diverged("training", epoch)

    def _diverged(self, split: str, epoch: int) -> Diverged:
        advice = self.solver.if_unstable if epoch else "Check the model and the loss."
        return Diverged(f"A {split} loss became NaN or infinite in epoch {epoch}. {advice}")

    def _evaluate(self, sampled: dict[str, SplitMetrics]) -> dict[str, Evaluation]:
        def after_chunk(_: int) -> None:
            self._stop_if_interrupted()

        self.learnt.track(False)
        return {
            name: self.runner.evaluate(sampled[name].split, self.world, after_chunk)
            if name in sampled
            else self.solver.evaluate(name, after_chunk)
            for name in self.splits
        }

    def _measure(self, epoch: int, name: str, metrics: SplitMetrics) -> Row:
        """One split's row of ``metrics.csv``."""
        row, least, most = metrics(self.latest[name])
        if not -math.inf < least <= most < math.inf:
            raise self._diverged(name, epoch)
        if name == "test":
            self._check_loss_bound(epoch, least, most)
        return {"epoch": epoch, "split": name} | self.with_logged_columns(row)

    def _check_loss_bound(self, epoch: int, least: float, most: float) -> None:
        if self.loss_bound is None or self.settings.clip or self.history.out_of_bounds is not None:
            return
        if least < 0 or most > self.loss_bound:
            self.history.out_of_bounds = epoch
            log.warning(
                "In epoch %d the test losses reach from %s to %s, outside [0, loss_bound=%g], "
                "so this run gets no intervals. clip=true bounds the clipped loss instead.",
                epoch,
                amount(least),
                amount(most),
                self.loss_bound,
            )

    def with_logged_columns(self, row: Row) -> Row:
        """``row``, without the worst group's accuracy if ``metrics.csv`` began without it."""
        logged = self.history.logs.get("metrics")
        if logged is None or WORST_GROUP in logged[0]:
            return row
        return {name: value for name, value in row.items() if name != WORST_GROUP}

    def _record(self, epoch: int, rows: list[Row]) -> None:
        history = self.history
        history.epoch = epoch
        self._log("metrics", rows)
        if epoch == 0:
            history.first_objective = rows[0]["objective"] / self.runner.loss.unit(self.runner.task)
        else:
            if self.loss_history is not None:
                self.loss_history.end_epoch(self.latest["train"].losses)
            for name, row in self.solver.log_rows(history.first_objective).items():
                self._log(name, [{"epoch": epoch} | row])
        if self._board is not None:
            self._board.add(rows, self.latest, self.solver.rate())

    def _log(self, name: str, rows: list[Row]) -> None:
        """Append ``rows`` to ``<name>.csv``, and to its copy in the history."""
        has_header = name in self.history.logs
        header = [] if has_header else [list(rows[0])]
        text = csv_text(header + [list(row.values()) for row in rows])
        self.history.logs.setdefault(name, []).append(text)
        if self._folder is not None:
            self._folder.write_log(name, text, append=has_header)

    def _status(self, epoch: int, rows: list[Row]) -> str:
        figures = "  ".join(f"{row['split']} {amount(row['objective'])}" for row in rows)
        if "accuracy" in rows[-1]:
            figures += f"  {rows[-1]['split']} accuracy {rows[-1]['accuracy']:.1%}"
        reached = f"{self.solver.epoch_name} {epoch}/{self.solver.epochs}"
        if self.sampled and epoch < self.solver.epochs:
            figures += "  (sampled)"
        return f"{reached}  {self.objective.name}: {figures}"

    def _select(self, epoch: int, rows: dict[str, Row]) -> None:
        """Keep this epoch's model if it is the best so far by ``select``."""
        if not (metric := self.settings.select):
            return
        value, best = rows[self.selects_on][metric], self.history.best
        if best is None or as_cost(metric, value) < as_cost(metric, best.value):
            best = self.history.best = Best(epoch, value, weights_of(self.whole.model), {})
            best.learnt = self.learnt.state_dict()
            for name, (losses, predicted) in self.latest.items():
                best.losses[name] = losses.cpu().clone()
                if predicted is not None:
                    best.predictions[name] = predicted.cpu().clone()
            self._best_is_saved = False

    def _stop_early(self, epoch: int, rows: dict[str, Row]) -> None:
        """Note in the history if ``patience`` or a callback ends the run here."""
        is_out_of_patience = self._is_out_of_patience(epoch, rows)
        # The other workers wait for the answer of the leader's callbacks.
        is_asked = self._has_callbacks and self.world.lead(
            lambda: self._callbacks.after_epoch([*rows.values()], self.latest["train"].losses)
        )
        if epoch != self.solver.epochs and (is_out_of_patience or is_asked):
            self.history.stopped = "patience" if is_out_of_patience else "callback"

    def _is_out_of_patience(self, epoch: int, rows: dict[str, Row]) -> bool:
        if self.settings.patience is None:
            return False
        history, metric = self.history, self.settings.select or "objective"
        if (cost := as_cost(metric, rows["val"][metric])) < history.least:
            history.least, history.improved = cost, epoch
        return epoch - history.improved >= self.settings.patience

    def remarks(self) -> list[str]:
        """Sentences about the finished fit: why it stopped early, and the solver's remarks."""
        history, settings, remarks = self.history, self.settings, []
        if history.stopped == "callback":
            remarks.append(f"The callback stopped the run after epoch {history.epoch}.")
        elif history.stopped == "patience":
            is_objective = settings.select in (None, "objective")
            metric = self.objective.name if is_objective else settings.select
            remarks.append(
                f"patience={settings.patience} stopped the run after epoch {history.epoch}: "
                f"{metric} on val was best in epoch {history.improved}."
            )
        return remarks + self.solver.remarks()

    def _save_best(self) -> None:
        if self._folder is not None and self.history.best and not self._best_is_saved:
            self._folder.write_weights("best", self.history.best.weights, self.history.best.learnt)
            self._best_is_saved = True

    def _checkpoint(self) -> None:
        if self._folder is None or self._identity is None:
            return
        started = time.monotonic()
        state = self.solver.state_dict()
        if self.learnt:  # the job loads these itself, since a solver is made from them
            state["learnt"] = self.learnt.state_dict()
        self._folder.write_checkpoint(Checkpoint(self._identity, state, self.history))
        self._save_best()
        spacing = CHECKPOINT_SPACING * (time.monotonic() - started)
        least, most = CHECKPOINT_SECONDS
        self._next_checkpoint = time.monotonic() + min(max(spacing, least), most)

    def _stop_if_interrupted(self) -> None:
        if self._interrupts.requested:
            # A callback's wish to stop is not saved, so its step must be taken again.
            if self.solver.is_finite() and not self._callbacks.stop:
                self._checkpoint()
            self._interrupts.stop()


class _Interrupts:
    """Defers Ctrl-C and SIGTERM to a moment at which the run can be saved.

    The first signal sets ``requested``, and the second raises ``KeyboardInterrupt``. Without
    ``defer``, the first signal raises it. Signals that have another handler are left alone:
    submitit, for example, must ignore Slurm's SIGTERM in order to requeue the job. Its own handler,
    for Slurm's warning signal, is called once the run has been saved.
    """

    def __init__(self, defer: bool) -> None:
        self.requested, self._defer = False, defer
        self._replaced_handlers: dict[int, Any] = {}
        self._submitit_signal: int | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                self._replaced_handlers[number] = signal.signal(number, self._on_interrupt)
        for name in ("SIGUSR1", "SIGUSR2") if self._defer else ():
            if (warning := getattr(signal, name, None)) is not None:  # Windows has neither
                module = getattr(signal.getsignal(warning), "__module__", "")
                if module.startswith("submitit"):
                    self._replaced_handlers[warning] = signal.signal(warning, self._on_warning)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._replaced_handlers.items():
            signal.signal(number, handler)
        if self._submitit_signal is not None:
            self.stop()

    def _on_interrupt(self, *_: object) -> None:
        if self.requested or not self._defer:
            raise KeyboardInterrupt
        self.requested = True
        log.warning("Stopping after this step. Interrupt again to stop at the last checkpoint.")

    def _on_warning(self, number: int, _: object) -> None:
        self.requested, self._submitit_signal = True, number

    def stop(self) -> None:
        """Act on the deferred signal, now that the run is saved."""
        if self._submitit_signal is None:
            raise KeyboardInterrupt
        number, self._submitit_signal, self.requested = self._submitit_signal, None, False
        self._replaced_handlers[number](number, None)


class _TensorBoardLog:
    """``tensorboard=true``: a run's settings, metrics, learning rate and groups, epoch by epoch.

    ``settings`` are flat. Events from ``first_epoch`` on, written before a resume, are dropped.
    """

    def __init__(
        self, path: Path, splits: dict[str, Examples], settings: Mapping[str, Any], first_epoch: int
    ) -> None:
        from torch.utils.tensorboard import SummaryWriter
        from torch.utils.tensorboard.summary import hparams

        writer: Any = SummaryWriter(path, purge_step=first_epoch)
        self._writer, self._splits = writer, splits
        self._groups = {
            name: _largest_groups(split.groups)
            for name, split in splits.items()
            if split.groups is not None
        }
        plain = {
            key: value if isinstance(value, bool | int | float) else str(value)
            for key, value in settings.items()
            if value is not None
        }
        # add_hparams would put the settings in a run of their own, apart from the curves.
        for summary in hparams(plain, {f"objective/{name}": 0 for name in splits}):
            writer.file_writer.add_summary(summary)
        lines = [f"    {key}: {value}".replace("\n", " ") for key, value in plain.items()]
        writer.add_text("settings", "\n".join(lines), first_epoch)

    def add(self, rows: list[Row], results: dict[str, Evaluation], rate: float | None) -> None:
        """Log an epoch's rows of ``metrics.csv``, its evaluations, and its last learning rate."""
        epoch = rows[0]["epoch"]
        for row in rows:
            for key in list(row)[2:]:
                self._writer.add_scalar(f"{key}/{row['split']}", row[key], epoch)
        if rate is not None:
            self._writer.add_scalar("lr", rate, epoch)
        for name in self._groups:
            losses, predicted = results[name]
            if len(losses) < len(self._splits[name]):  # under eval_size
                continue
            self._add_group_means("loss", name, losses, epoch)
            targets = self._splits[name].targets
            if predicted is not None and not targets.is_floating_point():
                self._add_group_means("accuracy", name, predicted.eq(targets).double(), epoch)

    def _add_group_means(self, metric: str, name: str, values: Tensor, epoch: int) -> None:
        split = self._splits[name]
        assert split.group_codes is not None
        codes = split.group_codes.numpy(force=True)
        weights = np.ones(len(split)) if split.weights is None else split.weights
        totals = np.bincount(codes, weights)
        sums = np.bincount(codes, weights * values.numpy(force=True))
        for code, group in self._groups[name].items():
            if totals[code]:
                mean = sums[code] / totals[code]
                self._writer.add_scalar(f"{name}_group_{metric}/{group}", mean, epoch)

    def close(self) -> None:
        self._writer.close()


def _largest_groups(groups: np.ndarray) -> dict[int, str]:
    """The names of the groups that get curves, by their codes."""
    names, sizes = np.unique(groups, return_counts=True)
    largest = np.argsort(-sizes, kind="stable")[:MAX_PLOTTED_GROUPS]
    return {int(code): str(names[code]) for code in largest}
