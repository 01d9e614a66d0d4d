"""Whether a finished model is of any use, and what to try if it is not."""

import numpy as np
import pandas as pd
import torch

from riskrun.data.preprocessing import Preprocessor, TablePreprocessor
from riskrun.models.blend import Blend
from riskrun.models.zoo import is_pretrained
from riskrun.progress import log
from riskrun.risks import Risk
from riskrun.training.metrics import baseline_rows
from riskrun.training.runner import MISFITS
from riskrun.training.solvers.criterion import median, typical
from riskrun.training.trainer import Trainer

#: A model must beat the constant's risk by this share of it, if the loss starts at 0.
MARGIN = 0.002
#: A model has hardly learnt if it removes less than these shares of the constant's risk and errors,
#: and any values that it predicts vary by less than this many deviations of the target.
LEARNT_RISK, LEARNT_ERRORS, LEARNT_SPREAD = 0.03, 0.1, 0.25
#: Predictions count as the same if logits, or values in deviations of the target, vary less.
LOGIT_SPREAD, VALUE_SPREAD = 0.05, 0.01
#: Training risks that differ by less than this share are level.
LEVEL = 0.02
#: Losses are even if their mean is within this share of their risk.
EVEN = 0.05
#: A model that is ahead of the constant by this share in training, and only there, has overfitted.
OVERFITTED = 0.1
#: A training risk this many times both its start and the constant's has diverged.
DIVERGED = 10
#: The examples on which the predictions' spread is judged.
PROBED = 256


def baseline(trainer: Trainer) -> pd.DataFrame | None:
    runner = trainer.runner
    try:
        rows = baseline_rows(
            trainer.splits, runner.task, runner.loss, trainer.objective, trainer.risks
        )
    except MISFITS as error:  # a user's loss may want predictions of another form than the targets
        log.info("No constant baseline, as the loss does not take a constant: %s", error)
        return None
    return pd.DataFrame(map(trainer.as_begun, rows))


def _is_constant(trainer: Trainer, name: str, value_spread: float = VALUE_SPREAD) -> bool:
    split, runner = trainer.splits[name], trainer.runner
    if split.weights is not None:
        split = split.take(np.flatnonzero(split.weights.cpu().numpy()))
    if len(split) < 10:
        return False
    probe = split.take(np.unique(np.linspace(0, len(split) - 1, PROBED).astype(int)))
    with runner.session():
        predictions = runner.task.predictions(runner.all_outputs(probe))
    if runner.task.classes is not None:
        centred = predictions - predictions.mean(1, keepdim=True)
        return bool(centred.std(0).max() < LOGIT_SPREAD)
    targets = split.targets.double()
    spread = typical(targets - median(targets))
    return bool(predictions.std(0).max() < value_spread * spread)


def _favours_hedging(objective: Risk) -> bool:
    """Whether a loss costs more when it is uneven, as under cvar but not inverted_cvar."""
    if objective.needs_groups:
        return False
    uneven = torch.linspace(0, 2, 101, dtype=torch.float64) ** 3 / 2
    return float(objective(uneven)) > float(objective(uneven.mean().repeat(101))) + 1e-9


def _has_settled(trainer: Trainer, ours: pd.Series, theirs: pd.Series) -> bool:
    """Whether training got as far as the objective lets it, by its row and the constant's.

    A model can predict a constant, so one that is behind it even in training is not finished.
    """
    is_iterated = not (trainer.solver.adjusts or isinstance(trainer.runner.model, Blend))
    if not is_iterated or trainer.settings.optimizer == "exact":
        return True
    ended, constant = ours["objective"], theirs["objective"]
    if ended < (1 - OVERFITTED) * constant:
        return True
    start = trainer.history.first_objective * trainer.runner.loss.unit(trainer.runner.task)
    has_moved = abs(start - ended) > LEVEL * abs(constant)
    is_even = "mean" in ours and abs(ended - ours["mean"]) < EVEN * abs(ended)
    is_level = ended < constant + LEVEL * abs(constant)
    return has_moved and is_level and (is_even or _is_constant(trainer, "train"))


def _advice(trainer: Trainer, preprocessor: Preprocessor, has_settled: bool) -> str:
    objective, model = trainer.objective, trainer.runner.model
    if preprocessor.task.classes is not None and _favours_hedging(objective):
        if not has_settled:
            return (
                "Training may not have finished: try more epochs or another lr. If it stays level "
                "with the constant, try a milder risk."
            )
        advice = (
            f"Under {objective}, hedging on every example beats being wrong on a few. Try a milder "
            "risk, such as cvar with a larger alpha, or hrm"
        )
        if trainer.solver.adjusts or isinstance(model, Blend):
            return f"{advice}."
        return f"{advice}; or train under mean with a val split, and then use riskrun calibrate."
    if isinstance(model, Blend):
        return "The inputs may say too little about the target. Try other columns, or more rows."
    if is_pretrained(model) and trainer.settings.head_lr is None:
        return "Try experiment=finetune, whose settings suit a pretrained network."
    if isinstance(preprocessor, TablePreprocessor) and not is_pretrained(model):
        return "Try model=auto. If that fails too, the inputs say too little about the target."
    if trainer.settings.optimizer == "exact":
        return "Try weight_decay if it overfits, and otherwise a model that is not linear."
    return (
        "Try more epochs or another lr; if it overfits, dataset.val_fraction=0.2 select=objective."
    )


def _gains(ours: pd.Series, theirs: pd.Series) -> bool:
    """Whether a model's row of metrics is clearly ahead of the constant's.

    A tail may be beyond any model's reach, so a gain in the mean or in accuracy counts too.
    """
    risks = [risk for risk in ("objective", "mean") if risk in ours]
    if any(ours[risk] < (1 - LEARNT_RISK) * theirs[risk] for risk in risks):
        return True
    if "accuracy" not in ours:
        return False
    return 1 - ours["accuracy"] < (1 - LEARNT_ERRORS) * (1 - theirs["accuracy"])


def _hardly_learnt(trainer: Trainer, shown: pd.DataFrame, constant: pd.DataFrame) -> list[str]:
    if trainer.solver.adjusts or not trainer.runner.loss.starts_at_zero:
        return []
    if any(_gains(shown.iloc[k], constant.iloc[k]) for k in range(len(shown))):
        return []
    # A few wild targets can make up nearly all of a good model's risk.
    if trainer.runner.task.classes is None and not _is_constant(trainer, "train", LEARNT_SPREAD):
        return []
    ours, theirs = shown.iloc[0], constant.iloc[0]
    figures = f"{trainer.objective.name} {ours['objective']:.4g} against {theirs['objective']:.4g}"
    if "accuracy" in ours:
        figures += f", accuracy {ours['accuracy']:.1%} against {theirs['accuracy']:.1%}"
    return [f"has hardly learnt: even in training it gains little on a constant ({figures})"]


def _untrained(trainer: Trainer) -> list[str]:
    best, last = trainer.history.best, trainer.history.epoch
    if best is None or best.epoch > 0 or last == 0 or trainer.solver.adjusts:
        return []
    if isinstance(trainer.runner.model, Blend):
        return [
            f"select={trainer.settings.select} kept no member, as none did better than a constant "
            f"on the {trainer.judged_on} split. So best.pt, which predict and assess use, is that "
            "constant. checkpoint=final takes the blend of all members."
        ]
    return [
        f"select={trainer.settings.select} chose epoch 0, as no later one did better on the "
        f"{trainer.judged_on} split. So best.pt, which predict and assess use, is the model from "
        f"before any training. checkpoint=final takes that of epoch {last}."
    ]


def diagnose(
    trainer: Trainer, preprocessor: Preprocessor, shown: pd.DataFrame, constant: pd.DataFrame | None
) -> list[str]:
    """Warnings about the runner's model as it is now, whose rows of metrics are ``shown``."""
    return _faults(trainer, preprocessor, shown, constant) + _untrained(trainer)


def _faults(
    trainer: Trainer, preprocessor: Preprocessor, shown: pd.DataFrame, constant: pd.DataFrame | None
) -> list[str]:
    name, findings = list(trainer.splits)[-1], []
    if constant is not None and shown["epoch"].iloc[0] > 0:
        start = trainer.history.first_objective * trainer.runner.loss.unit(preprocessor.task)
        ended = shown["objective"].iloc[0]
        if ended > DIVERGED * max(abs(start), abs(constant["objective"].iloc[0])):
            return [
                f"Training has diverged: {trainer.objective.name} rose from {start:.4g} to "
                f"{ended:.4g}. {trainer.solver.if_unstable}"
            ]
    if constant is not None and (name != "train" or trainer.solver.facts().get("out_of_fold")):
        ours, theirs = (float(f.set_index("split")["objective"][name]) for f in (shown, constant))
        margin = MARGIN if trainer.runner.loss.starts_at_zero else 0
        if ours >= theirs - margin * abs(theirs):
            findings.append(
                f"is no better than a constant prediction on the {name} split "
                f"({trainer.objective.name} {ours:.4g} against {theirs:.4g})"
            )
    if constant is not None and not findings:
        findings += _hardly_learnt(trainer, shown, constant)
    if _is_constant(trainer, name):
        findings.append("predicts nearly the same for every example")
    if not findings:
        return []
    has_settled = constant is not None and _has_settled(trainer, shown.iloc[0], constant.iloc[0])
    return [f"The model {', and '.join(findings)}. {_advice(trainer, preprocessor, has_settled)}"]
