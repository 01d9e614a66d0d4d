"""Every member that a blend can have, and which of them it gets for a table."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from riskrun.errors import InputError, listing, suggest
from riskrun.training.blend.kernel import KernelMember
from riskrun.training.blend.linear import DiscriminantMember, NGramMember, ProbeMember, RidgeMember
from riskrun.training.blend.member import Folds, Member
from riskrun.training.blend.networks import NetworkMember
from riskrun.training.blend.trees import (
    LogTargetMember,
    TargetEncodedTreeMember,
    TextTreeMember,
    TreeMember,
    is_skewed,
)
from riskrun.training.boosting import TreeSettings
from riskrun.training.criterion import effective_rows

#: With a smaller effective sample size, a member tilted towards the objective only learns noise.
MIN_ROWS_TO_TILT = 200
#: With more columns, the eigendecomposition in ridge regression and the discriminant is too slow.
MAX_COLUMNS = 2000
#: For many classes: the most trees in a fold. Trees are worth fitting only with at least
#: ``MIN_ROUNDS`` rounds, and ``MIN_CLASS_ROWS`` rows for each class.
MAX_TREES, MIN_ROUNDS, MIN_CLASS_ROWS = 3000, 40, 50


class CatalogEntry(NamedTuple):
    """A member, and whether it is worth its time by default: on a table, and on features.

    A backbone's features are dense and made for a linear head, so trees add little there. A member
    whose ``requirements`` are not met is left out, whatever its entry says.
    """

    member: Member
    on_table: bool = True
    on_features: bool = False


def catalog(folds: Folds) -> dict[str, CatalogEntry]:
    """All members by name, set up for this data.

    The most useful come first, as time may run out.
    """
    criterion, many = folds.criterion, folds.has_many_classes
    objective, regression = criterion.objective, criterion.is_regression
    for_groups, skewed = objective.needs_groups, is_skewed(criterion)
    narrow = folds.rows.shape[1] <= MAX_COLUMNS
    can_tilt = (
        objective.name != "mean"
        and effective_rows(objective, criterion.examples) >= MIN_ROWS_TO_TILT
    )
    suits_trees = not many or (
        len(folds.rows) >= MIN_CLASS_ROWS * criterion.width
        and MAX_TREES // criterion.width >= MIN_ROUNDS
    )
    no_text = folds.documents is None  # text_trees see all that the plain trees would, and more
    more_trees = no_text and not many

    network, wave_network, logistic = _networks(folds)
    tilted_network = replace(network, tilt=0.7, passes=min(network.passes, 200))
    linear = RidgeMember(folds.recipe.linear_limit) if regression else logistic
    varied = TreeMember(TreeSettings(rate=0.04, leaf_rows=3, column_share=0.3))
    random = TreeMember(TreeSettings(rate=0.12, leaf_rows=3, random_splits=True), rounds=800)
    shallow = TreeMember(TreeSettings(rate=0.1, leaves=5, leaf_rows=5, column_share=0.5))

    def entry(member: Member, on_table: bool = True, on_features: bool = False) -> CatalogEntry:
        if many and isinstance(member, TreeMember):
            member = _with_fewer_rounds(member, criterion.width)
        return CatalogEntry(member, on_table, on_features)

    return {
        "ngrams": entry(NGramMember(), on_features=True),
        "balanced_ngrams": entry(NGramMember(balanced=True), for_groups, for_groups),
        "text_trees": entry(TextTreeMember(), suits_trees),
        "log_text_trees": entry(LogTargetMember(TextTreeMember()), skewed),
        "subsampled_probes": entry(ProbeMember(balanced=True, subsampled=True), False, for_groups),
        "balanced_probe": entry(ProbeMember(balanced=True), False, for_groups),
        "probe": entry(ProbeMember(), on_table=False, on_features=True),
        "trees": entry(TreeMember(), suits_trees and no_text),
        "category_trees": entry(TargetEncodedTreeMember(), suits_trees),
        "balanced_trees": entry(
            TreeMember(balanced=True), suits_trees and for_groups, regression and for_groups
        ),
        "linear": entry(linear, narrow or not regression, on_features=regression),
        "discriminant": entry(DiscriminantMember(), many and narrow, on_features=True),
        "network": entry(network, on_features=True),
        "kernel": entry(KernelMember()),
        "varied_trees": entry(varied, more_trees and not regression),
        "wave_network": entry(wave_network),
        "random_trees": entry(random, more_trees),
        "log_trees": entry(LogTargetMember(shallow), skewed and no_text),
        "tilted_trees": entry(TreeMember(TreeSettings(tilt=0.8)), can_tilt and more_trees),
        "tilted_network": entry(tilted_network, can_tilt),
    }


def _networks(folds: Folds) -> tuple[NetworkMember, NetworkMember, NetworkMember]:
    """The plain network, the one with periodic embeddings, and logistic regression."""
    network = NetworkMember(hidden=(64, 64, 64), rate=0.02, passes=300)
    waves = NetworkMember(hidden=(96, 96), waves=8)
    logistic = NetworkMember(hidden=(), rate=0.05, steps=500, passes=300)
    if not (folds.has_many_classes or folds.are_features):
        return network, waves, logistic
    # Adam moves every weight by about the learning rate, so wide inputs need a lower one.
    factor = min(1, 4 / math.sqrt(folds.rows.shape[1]))
    return (
        replace(network, hidden=(192,), rate=network.rate * factor, steps=1000, passes=100),
        replace(waves, rate=waves.rate * factor, steps=1000, passes=100),
        replace(logistic, rate=logistic.rate * factor),
    )


def _with_fewer_rounds(member: TreeMember, classes: int) -> TreeMember:
    """The member with smaller trees, fewer rounds and a higher learning rate, for many classes."""
    rounds = max(10, MAX_TREES // classes)
    rate = min(0.3, max(member.settings.rate, 16 / rounds))
    return replace(member, rounds=rounds, settings=replace(member.settings, rate=rate, leaves=15))


def choose_members(folds: Folds, wanted: Sequence[str] | None = None) -> dict[str, Member]:
    """The ``wanted`` members, or else those that suit the data, in the order of fitting."""
    entries = catalog(folds)
    if wanted is None:
        return {
            name: member
            for name, (member, on_table, on_features) in entries.items()
            if (on_features if folds.are_features else on_table)
            and all(member.requirements(folds).values())
        }
    if not wanted:
        raise InputError(f"model.members is empty. Choose from: {listing(entries)}.")
    for name in wanted:
        if name not in entries:
            raise InputError(f"model.members: {name!r} is no member. {suggest(name, entries)}")
    members = {name: entry.member for name, entry in entries.items() if name in wanted}
    needs = {name: member.requirements(folds) for name, member in members.items()}
    unmet = [f"{name} needs {', and '.join(n)}" for name, n in needs.items() if not all(n.values())]
    if unmet:
        raise InputError(f"In model.members, {', and '.join(unmet)}. Choose other members.")
    return members
