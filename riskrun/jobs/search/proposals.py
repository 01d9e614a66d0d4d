"""Which values to try next. They follow from the seed and the earlier rounds' outcomes alone."""

import math
from collections.abc import Sequence
from typing import Any

from riskrun.data.randomness import derive, generator
from riskrun.jobs.search.outcomes import Outcome, Trial
from riskrun.jobs.search.pruning import LEAST_TRIALS, limits_after
from riskrun.jobs.search.space import Space, Values
from riskrun.jobs.search.studies import Search

#: TPE starts with this share of the trials, and spends the rest in up to this many rounds.
OPENING, ROUNDS = 0.3, 8


def _quasi_random(space: Space, count: int, seed: int) -> list[Values]:
    """The start of a scrambled Sobol sequence. Every study with these keys gets the same."""
    from scipy.stats import qmc

    sobol = qmc.Sobol(len(space), seed=generator(seed, "search"))
    points = sobol.random_base2(math.ceil(math.log2(count)))[:count].tolist()
    return [
        {key: space[key].at(x) for key, x in zip(space, point, strict=True)} for point in points
    ]


def _told(space: Space, outcome: Outcome, ranges: dict[str, Any]) -> Any:
    """An outcome for Optuna, which ranks pruned trials by their epochs, and failed ones last."""
    from optuna.trial import TrialState, create_trial

    positions = {key: space[key].position(x) for key, x in outcome.trial.values.items()}
    known: dict[str, Any] = {"params": positions, "distributions": ranges}
    if outcome.status == "done" and not math.isnan(outcome.cost):
        return create_trial(value=outcome.cost, **known)
    checks = sum(cost is not None for cost in outcome.progress)
    seen = {checks: outcome.cost} if outcome.status == "pruned" else {}
    return create_trial(state=TrialState.PRUNED, intermediate_values=seen, **known)


def _by_tpe(space: Space, outcomes: Sequence[Outcome], count: int, seed: int) -> list[Values]:
    import warnings

    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # that some options are experimental
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=0,
                multivariate=True,
                constant_liar=True,
                seed=derive(seed, "search", len(outcomes)) % 2**32,
            )
            study = optuna.create_study(sampler=sampler)
            ranges: dict[str, Any] = dict.fromkeys(
                space, optuna.distributions.FloatDistribution(0, 1)
            )
            study.add_trials([_told(space, each, ranges) for each in outcomes])
            asked = [study.ask(ranges).params for _ in range(count)]
    finally:
        optuna.logging.set_verbosity(verbosity)
    return [{key: space[key].at(point[key]) for key in space} for point in asked]


def propose(search: Search, label: str, outcomes: Sequence[Outcome], seed: int) -> list[Trial]:
    """A study's next round, which is empty once its trials are spent."""
    space = {key: search.space[key] for key in search.studies[label].keys}
    opening = search.trials
    if search.method == "tpe":
        opening = min(search.trials, max(LEAST_TRIALS, round(OPENING * search.trials)))
    if not outcomes:
        return [Trial(label, 0, values) for values in _quasi_random(space, opening, seed)]
    if not (left := search.trials - len(outcomes)):
        return []
    count = min(left, math.ceil((search.trials - opening) / ROUNDS))
    number, limits = outcomes[-1].trial.round + 1, limits_after([x.progress for x in outcomes])
    return [Trial(label, number, x, limits) for x in _by_tpe(space, outcomes, count, seed)]
