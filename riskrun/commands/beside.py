"""TRANSITION."""

from riskrun.evaluation.run_losses import RunsAndFiles  # noqa: F401  # SHIM
from riskrun.runs.run import Run

own_loss = Run.loss
