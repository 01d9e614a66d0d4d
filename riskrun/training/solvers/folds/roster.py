"""Which members a blend has."""

import math
from collections.abc import Sequence
from dataclasses import replace

from riskrun.errors import InputError
from riskrun.training.solvers.boosting import Growth
from riskrun.training.solvers.folds.discriminant import DiscriminantMember
from riskrun.training.solvers.folds.effects import EffectMember
from riskrun.training.solvers.folds.kernel import KernelMember
from riskrun.training.solvers.folds.linear import MAX_COLUMNS, LinearMember
from riskrun.training.solvers.folds.logarithm import LogMember, has_logarithm, suits_logarithm
from riskrun.training.solvers.folds.member import Folds, Member
from riskrun.training.solvers.folds.networks import NetworkMember
from riskrun.training.solvers.folds.probes import ProbeMember
from riskrun.training.solvers.folds.text import NGramMember, TextTreeMember
from riskrun.training.solvers.folds.trees import TreeMember

#: With fewer rows behind the objective, a member tilted towards them only learns their noise.
TILTED_FROM = 200
#: For many classes: the most trees in a fold, and the fewest rounds and rows a class worth them.
MOST_TREES, LEAST_ROUNDS, CLASS_ROWS = 3000, 40, 50
_PLAIN_TREES = ("trees", "varied_trees", "random_trees", "log_trees", "tilted_trees")


def _trees(folds: Folds, member: TreeMember) -> TreeMember:
    """For many classes, the member in fewer and longer steps."""
    if not folds.has_many_classes:
        return member
    rounds = max(10, MOST_TREES // folds.criterion.width)
    rate = min(0.3, max(member.growth.rate, 16 / rounds))
    return replace(member, rounds=rounds, growth=replace(member.growth, rate=rate, leaves=15))


def _catalog(folds: Folds) -> dict[str, Member]:
    """Every member by name. The most useful come first, in case the time runs out."""
    network = NetworkMember(hidden=(64, 64, 64), rate=0.02, passes=300)
    waves = NetworkMember(hidden=(96, 96), waves=8)
    logistic = NetworkMember(hidden=(), rate=0.05, steps=500, passes=300)
    if folds.has_many_classes or folds.are_features:
        # Adam moves every weight by about the rate, so wide inputs need a lower one.
        calm = min(1, 4 / math.sqrt(folds.rows.shape[1]))
        network = NetworkMember(hidden=(192,), rate=0.02 * calm, steps=1000, passes=100)
        waves = replace(waves, rate=waves.rate * calm, steps=1000, passes=100)
        logistic = replace(logistic, rate=logistic.rate * calm)
    ridge = LinearMember(limit=1e3) if folds.as_released else LinearMember()
    shallow = Growth(rate=0.1, leaves=5, leaf_rows=5, columns=0.5)
    random = Growth(rate=0.12, leaf_rows=3, random_splits=True)
    return {
        "ngrams": NGramMember(),
        "balanced_ngrams": NGramMember(balanced=True),
        "text_trees": _trees(folds, TextTreeMember()),
        "log_text_trees": LogMember(TextTreeMember()),
        "subsampled_probes": ProbeMember(balanced=True, subsampled=True),
        "balanced_probe": ProbeMember(balanced=True),
        "probe": ProbeMember(),
        "trees": _trees(folds, TreeMember()),
        "category_trees": _trees(folds, EffectMember()),
        "balanced_trees": _trees(folds, TreeMember(balanced=True)),
        "linear": ridge if folds.is_regression else logistic,
        "discriminant": DiscriminantMember(),
        "network": network,
        "kernel": KernelMember(),
        "varied_trees": _trees(folds, TreeMember(Growth(rate=0.04, leaf_rows=3, columns=0.3))),
        "wave_network": waves,
        "random_trees": _trees(folds, TreeMember(random, 800)),
        "log_trees": LogMember(TreeMember(shallow)),
        "tilted_trees": _trees(folds, TreeMember(Growth(tilt=0.8))),
        "tilted_network": replace(network, tilt=0.7, passes=min(network.passes, 200)),
    }


def _lacking(folds: Folds) -> dict[str, str]:
    """The members that cannot be fitted to this table, with what each needs."""
    criterion, is_regression = folds.criterion, folds.is_regression
    can_balance = not is_regression and criterion.rows.groups is not None
    has_text, has_groups = folds.documents is not None, criterion.rows.groups is not None
    needs = {
        "ngrams": (has_text, "dataset.text"),
        "balanced_ngrams": (has_text and has_groups, "dataset.text and dataset.group"),
        "text_trees": (has_text, "dataset.text"),
        "log_text_trees": (
            has_text and has_logarithm(criterion),
            "dataset.text, and a target of values that are never negative",
        ),
        "probe": (not is_regression, "a target of classes"),
        "balanced_probe": (can_balance, "a target of classes, and dataset.group"),
        "subsampled_probes": (can_balance, "a target of classes, and dataset.group"),
        "balanced_trees": (has_groups, "groups, from dataset.group"),
        "category_trees": (bool(folds.codes), "a column whose rare categories are pooled"),
        "discriminant": (not is_regression, "a target of classes"),
        "kernel": (is_regression, "a regression"),
        "log_trees": (has_logarithm(criterion), "a target of values that are never negative"),
    }
    return {name: need for name, (is_met, need) in needs.items() if not is_met}


def _needless(folds: Folds) -> set[str]:
    """The members that would not be worth their time on this table."""
    criterion, many = folds.criterion, folds.has_many_classes
    objective, is_regression = criterion.objective, folds.is_regression
    is_narrow = folds.rows.shape[1] <= MAX_COLUMNS
    can_tilt = objective.name != "mean" and criterion.carriers >= TILTED_FROM
    feeds_trees = len(folds.rows) >= CLASS_ROWS * criterion.width
    suits_trees = not many or (feeds_trees and MOST_TREES // criterion.width >= LEAST_ROUNDS)
    useful = {
        **dict.fromkeys(("probe", "balanced_probe", "subsampled_probes"), False),
        "balanced_ngrams": objective.needs_groups,
        "text_trees": suits_trees,
        "log_text_trees": suits_logarithm(criterion),
        "trees": suits_trees,
        "category_trees": suits_trees,
        "balanced_trees": suits_trees and objective.needs_groups,
        "linear": is_narrow or not is_regression,
        "discriminant": many and is_narrow,
        "varied_trees": not (many or is_regression),
        "random_trees": not many,
        "log_trees": suits_logarithm(criterion),
        "tilted_trees": can_tilt and not many,
        "tilted_network": can_tilt,
    }
    if folds.documents is not None:  # text_trees see all that these would, and more
        useful |= dict.fromkeys(_PLAIN_TREES, False)
    return {name for name, is_useful in useful.items() if not is_useful}


def _for_features(folds: Folds) -> set[str]:
    """Features are dense, and made for a linear head. Trees cost much on them, and add little."""
    for_groups = folds.criterion.objective.needs_groups
    of_text = {"ngrams", *(["balanced_ngrams"] if for_groups else [])}
    if folds.is_regression:
        return {"linear", "network", *of_text, *(["balanced_trees"] if for_groups else [])}
    balanced = ["balanced_probe", "subsampled_probes"] if for_groups else []
    return {"probe", "discriminant", "network", *of_text, *balanced}


def roster(folds: Folds, wanted: Sequence[str] | None = None) -> dict[str, Member]:
    """The ``wanted`` members, or else those that suit the table, in the order of fitting."""
    catalog, lacking = _catalog(folds), _lacking(folds)
    if wanted is None:
        suited = _for_features(folds) if folds.are_features else set(catalog) - _needless(folds)
        wanted = list(suited - set(lacking))
    if faults := [f"{name} needs {need}" for name, need in lacking.items() if name in wanted]:
        raise InputError(f"In model.members, {', and '.join(faults)}. Choose other members.")
    return {name: member for name, member in catalog.items() if name in wanted}
