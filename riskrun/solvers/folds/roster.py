"""Which members a blend has."""

from dataclasses import replace

from riskrun.solvers.boosting import Growth
from riskrun.solvers.folds.kernel import KernelMember
from riskrun.solvers.folds.linear import MAX_COLUMNS, LinearMember
from riskrun.solvers.folds.logarithm import LogMember, suits_logarithm
from riskrun.solvers.folds.member import Folds, Member
from riskrun.solvers.folds.networks import NetworkMember
from riskrun.solvers.folds.trees import TreeMember

#: With fewer rows behind the objective, a member tilted towards them only learns their noise.
TILTED_FROM = 200


def roster(folds: Folds) -> dict[str, Member]:
    """The members by name. The most useful come first, in case the time runs out."""
    objective, is_regression = folds.criterion.objective, folds.criterion.task.classes is None
    network = NetworkMember(hidden=(64, 64, 64), rate=0.02, passes=300)
    members: dict[str, Member] = {"trees": TreeMember()}
    if objective.needs_groups:
        members["balanced_trees"] = TreeMember(balanced=True)
    if not is_regression:
        members["linear"] = replace(network, hidden=(), steps=500, rate=0.05)
    elif folds.rows.shape[1] <= MAX_COLUMNS:
        members["linear"] = LinearMember()
    members["network"] = network
    if is_regression:
        members["kernel"] = KernelMember()
    else:
        members["varied_trees"] = TreeMember(Growth(rate=0.04, leaf_rows=3, columns=0.3))
    members["wave_network"] = NetworkMember(hidden=(96, 96), waves=8)
    members["random_trees"] = TreeMember(Growth(rate=0.12, leaf_rows=3, random_splits=True), 800)
    if suits_logarithm(folds.criterion):
        shallow = Growth(rate=0.1, leaves=5, leaf_rows=5, columns=0.5)
        members["log_trees"] = LogMember(TreeMember(shallow))
    if objective.name != "mean" and folds.criterion.carriers >= TILTED_FROM:
        members["tilted_trees"] = TreeMember(Growth(tilt=0.8))
        members["tilted_network"] = replace(network, tilt=0.7, passes=200)
    return members
