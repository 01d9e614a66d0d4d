"""A member that is fitted to the target's logarithm, as suits prices and counts."""

from dataclasses import dataclass, replace

from torch import Tensor

from riskrun.models.blend import FromLogarithm
from riskrun.risks import Mean
from riskrun.training.losses import LOSSES
from riskrun.training.solvers.criterion import Criterion
from riskrun.training.solvers.folds.member import Allowance, Fitted, Fitting, Folds, Member

#: The skewness from which effects are likely to multiply, and not to add.
SKEWED_FROM = 0.75
#: How far a prediction's logarithm may exceed the largest target's.
HEADROOM = 0.3


def _targets(criterion: Criterion) -> Tensor:
    return criterion.rows.targets[criterion.mass > 0].double()


def has_logarithm(criterion: Criterion) -> bool:
    """Whether the target is a value that is never negative."""
    return criterion.task.kind == "regression" and bool(_targets(criterion).min() >= 0)


def suits_logarithm(criterion: Criterion) -> bool:
    """Whether it also has a long right tail."""
    if not has_logarithm(criterion):
        return False
    targets = _targets(criterion)
    return bool(((targets - targets.mean()) / targets.std()).pow(3).mean() > SKEWED_FROM)


@dataclass(frozen=True)
class LogMember(Member):
    """``inner`` under the squared error of the logarithm, whatever the loss is."""

    inner: Member

    def fit(self, folds: Folds, seed: int, allowance: Allowance) -> Fitting:
        rows, task = folds.criterion.rows, folds.criterion.task
        known = _targets(folds.criterion)
        positive = known[known > 0].sort().values
        added = 0.0 if known.min() > 0 else float(positive[len(positive) // 10])
        logs = (rows.targets.clamp(known.min(), known.max()) + added).log()
        plain = replace(task, shift=0.0, scale=1.0)
        criterion = Criterion(replace(rows, targets=logs), plain, LOSSES["squared"], Mean())
        inner = yield from self.inner.fit(replace(folds, criterion=criterion), seed, allowance)
        most = float(logs.max()) + HEADROOM
        model = FromLogarithm(inner.model, most, task.shift + added, task.scale)
        return Fitted(model, model.undone(inner.scores))
