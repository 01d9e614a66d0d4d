"""Whether a finished model is of any use, and what to try if it is not.

The model's rows of ``metrics.csv`` are compared with those of the best constant prediction.
"""

import numpy as np
import pandas as pd
import torch

from riskrun.errors import amount
from riskrun.models.blend import Blend
from riskrun.models.scaling import median, typical_error
from riskrun.models.zoo import is_pretrained
from riskrun.progress import log
from riskrun.risks import Risk
from riskrun.training.metrics import baseline_rows
from riskrun.training.ramp import ramps
from riskrun.training.runner import MISMATCH_ERRORS
from riskrun.training.trainer import Trainer

#: A model must beat the constant's risk by this share of it, if the loss starts at 0.
MARGIN = 0.002
#: A model has hardly learnt if it removes less than these shares of the constant's risk and errors,
#: and any values that it predicts vary by less than this many standard deviations of the target.
LEARNT_RISK, LEARNT_ERRORS, LEARNT_SPREAD = 0.03, 0.1, 0.25
#: Predictions count as constant if logits vary by less than the first number, or values by less
#: than the second, in standard deviations of the target.
LOGIT_SPREAD, VALUE_SPREAD = 0.05, 0.01
#: Training risks that differ by less than this share count as equal.
SAME_RISK = 0.02
#: Losses count as all alike if their mean is within this share of their risk.
SAME_LOSSES = 0.05
#: A model has overfitted if it beats the constant by this share on the training split only.
OVERFITTED = 0.1
#: Training has diverged if its risk is this many times both the initial risk and the constant's.
DIVERGED = 10
#: The number of examples on which the spread of the predictions is measured.
PROBE_SIZE = 256


def constant_baseline(trainer: Trainer) -> pd.DataFrame | None:
    """The frame of ``baseline.csv``, or None if the loss does not take a constant prediction."""
    runner = trainer.runner
    try:
        rows = baseline_rows(
            trainer.splits, runner.task, runner.loss, trainer.objective, trainer.risks
        )
    except MISMATCH_ERRORS as error:  # a user's loss may want predictions unlike the targets
        log.info("No constant baseline, as the loss does not take a constant: %s", error)
        return None
    return pd.DataFrame(map(trainer.with_logged_columns, rows))


def diagnose(
    trainer: Trainer, metrics: pd.DataFrame, baseline: pd.DataFrame | None, is_table: bool
) -> list[str]:
    """Warnings about the model that the trainer's runner now holds.

    ``metrics`` has that model's row for each split, and ``baseline`` the constant's. ``is_table``
    says whether the data is a table, for which there is other advice.
    """
    warnings = []
    if baseline is not None and (divergence := _divergence(trainer, metrics, baseline)):
        warnings.append(divergence)
    elif faults := _faults(trainer, metrics, baseline):
        settled = baseline is not None and _has_settled(trainer, metrics.iloc[0], baseline.iloc[0])
        warnings.append(f"The model {', and '.join(faults)}. {_advice(trainer, is_table, settled)}")
    if untrained := _selected_untrained(trainer) or _selected_before_ramp(trainer):
        warnings.append(untrained)
    return warnings


def _divergence(trainer: Trainer, metrics: pd.DataFrame, baseline: pd.DataFrame) -> str | None:
    start, end = trainer.initial_objective, metrics["objective"].iloc[0]
    limit = DIVERGED * max(abs(start), abs(baseline["objective"].iloc[0]))
    if metrics["epoch"].iloc[0] > 0 and end > limit:
        return (
            f"Training has diverged: {trainer.objective.name} rose from {amount(start)} to "
            f"{amount(end)}. {trainer.solver.if_unstable}"
        )
    return None


def _faults(trainer: Trainer, metrics: pd.DataFrame, baseline: pd.DataFrame | None) -> list[str]:
    """Clauses that complete "The model …"."""
    last_split, fault = list(trainer.splits)[-1], None
    if baseline is not None:
        if last_split != "train" or trainer.solver.facts().get("out_of_fold"):
            fault = _no_better_than_constant(trainer, last_split, metrics, baseline)
        fault = fault or _hardly_learnt(trainer, metrics, baseline)
    faults = [fault] if fault else []
    if _predicts_constant(trainer, last_split):
        faults.append("predicts nearly the same for every example")
    return faults


def _no_better_than_constant(
    trainer: Trainer, split: str, metrics: pd.DataFrame, baseline: pd.DataFrame
) -> str | None:
    model, constant = (float(f.set_index("split")["objective"][split]) for f in (metrics, baseline))
    margin = MARGIN if trainer.runner.loss.starts_at_zero else 0
    if model >= constant - margin * abs(constant):
        return (
            f"is no better than a constant prediction on the {split} split "
            f"({trainer.objective.name} {amount(model)} against {amount(constant)})"
        )
    return None


def _hardly_learnt(trainer: Trainer, metrics: pd.DataFrame, baseline: pd.DataFrame) -> str | None:
    if trainer.solver.adjusts or not trainer.runner.loss.starts_at_zero:
        return None
    if any(_is_clearly_better(metrics.iloc[k], baseline.iloc[k]) for k in range(len(metrics))):
        return None
    # A few outlying targets can make up nearly all of a good model's risk.
    is_regression = trainer.runner.task.classes is None
    if is_regression and not _predicts_constant(trainer, "train", LEARNT_SPREAD):
        return None
    model, constant = metrics.iloc[0], baseline.iloc[0]
    name = trainer.objective.name
    figures = f"{name} {amount(model['objective'])} against {amount(constant['objective'])}"
    if "accuracy" in model:
        figures += f", accuracy {model['accuracy']:.1%} against {constant['accuracy']:.1%}"
    return f"has hardly learnt: even in training it barely beats a constant ({figures})"


def _is_clearly_better(model: pd.Series, constant: pd.Series) -> bool:
    """Whether the model's row of metrics clearly beats the constant's.

    A tail may be beyond any model's reach, so a gain in the mean or in accuracy counts too.
    """
    risks = [risk for risk in ("objective", "mean") if risk in model]
    if any(model[risk] < (1 - LEARNT_RISK) * constant[risk] for risk in risks):
        return True
    if "accuracy" not in model:
        return False
    return 1 - model["accuracy"] < (1 - LEARNT_ERRORS) * (1 - constant["accuracy"])


def _predicts_constant(trainer: Trainer, name: str, value_spread: float = VALUE_SPREAD) -> bool:
    split, runner = trainer.splits[name], trainer.runner
    if split.weights is not None:
        split = split.take(np.flatnonzero(split.weights))
    if len(split) < 10:
        return False
    probe = split.take(np.unique(np.linspace(0, len(split) - 1, PROBE_SIZE).astype(int)))
    with runner.session():
        predictions = runner.task.predictions(runner.all_outputs(probe))
    if runner.task.classes is not None:
        centred = predictions - predictions.mean(1, keepdim=True)
        return bool(centred.std(0).max() < LOGIT_SPREAD)
    targets = split.targets.double()
    spread = typical_error(targets - median(targets))
    return bool(predictions.std(0).max() < value_spread * spread)


def _has_settled(trainer: Trainer, model: pd.Series, constant: pd.Series) -> bool:
    """Whether training has converged, judging by the model's and the constant's training metrics.

    Any model can predict a constant, so one that is worse than that even in training has not
    converged.
    """
    if _fits_at_once(trainer) or trainer.settings.optimizer == "exact":
        return True
    end, baseline = model["objective"], constant["objective"]
    if end < (1 - OVERFITTED) * baseline:
        return True
    has_moved = abs(trainer.initial_objective - end) > SAME_RISK * abs(baseline)
    has_caught_up = end < baseline + SAME_RISK * abs(baseline)
    has_same_losses = "mean" in model and abs(end - model["mean"]) < SAME_LOSSES * abs(end)
    return has_moved and has_caught_up and (has_same_losses or _predicts_constant(trainer, "train"))


def _fits_at_once(trainer: Trainer) -> bool:
    """Whether it is a calibration or a blend, which more epochs would not improve."""
    return trainer.solver.adjusts or isinstance(trainer.runner.model, Blend)


def _advice(trainer: Trainer, is_table: bool, has_settled: bool) -> str:
    objective, model = trainer.objective, trainer.runner.model
    if trainer.runner.task.classes is not None and _favours_hedging(objective):
        may_ramp = trainer.solver.takes_steps and not trainer.settings.ramp
        remedy = f"{'ramp=0.5 or ' if may_ramp else ''}a milder risk"
        if not has_settled:
            return (
                "Training may not have finished: try more epochs or another lr. If it stays level "
                f"with the constant, try {remedy}."
            )
        advice = (
            f"Under {objective}, hedging on every example beats being wrong on a few. Try "
            f"{remedy}, such as cvar with a larger alpha, or hrm"
        )
        if _fits_at_once(trainer):
            return f"{advice}."
        return f"{advice}; or train under mean with a val split, and then use riskrun calibrate."
    if isinstance(model, Blend):
        return "The inputs may say too little about the target. Try other columns, or more rows."
    if is_pretrained(model) and trainer.settings.optimizer != "adamw":
        return "Try experiment=finetune, whose settings suit a pretrained network."
    if is_table and not is_pretrained(model):
        return "Try model=auto. If that fails too, the inputs say too little about the target."
    if trainer.settings.optimizer == "exact":
        return "Try weight_decay if it overfits, and otherwise a model that is not linear."
    overfits = "" if "val" in trainer.splits else "; if it overfits, dataset.val_fraction=0.2"
    return f"Try more epochs or another lr{overfits}."


def _favours_hedging(objective: Risk) -> bool:
    """Whether uneven losses cost more than even ones of the same mean, as they do under CVaR."""
    if objective.needs_groups:
        return False
    uneven = torch.linspace(0, 2, 101, dtype=torch.float64) ** 3 / 2
    return float(objective(uneven)) > float(objective(uneven.mean().repeat(101))) + 1e-9


def _selected_before_ramp(trainer: Trainer) -> str | None:
    best, settings = trainer.history.best, trainer.settings
    if best is None or not ramps(trainer.objective, settings.ramp):
        return None
    if not 0 < best.epoch <= (1 - settings.ramp) * trainer.solver.epochs + 1e-9:
        return None
    return (
        f"select={settings.select} chose epoch {best.epoch}, before the ramp began, as no later "
        "one did better. So best.pt, which predict and assess use, was trained under mean alone. "
        f"checkpoint=final takes the model that reached {trainer.objective}."
    )


def _selected_untrained(trainer: Trainer) -> str | None:
    best, last = trainer.history.best, trainer.history.epoch
    if best is None or best.epoch > 0 or last == 0 or trainer.solver.adjusts:
        return None
    if isinstance(trainer.runner.model, Blend):
        return (
            f"select={trainer.settings.select} kept no member, as none did better than a constant "
            f"on the {trainer.selects_on} split. So best.pt, which predict and assess use, is that "
            "constant. checkpoint=final takes the blend of all members."
        )
    work = "fine-tuning" if trainer.settings.fit_head else "training"
    return (
        f"select={trainer.settings.select} chose epoch 0, as no later one did better on the "
        f"{trainer.selects_on} split. So best.pt, which predict and assess use, is the model from "
        f"before any {work}. checkpoint=final takes that of epoch {last}."
    )
