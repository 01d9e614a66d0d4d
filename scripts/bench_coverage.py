"""How often each kind of interval misses, in seeded simulations. Name parts to run only those."""

import sys
from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import signal, stats

from riskrun import risks
from riskrun.analysis.intervals import resample
from riskrun.analysis.keys import IntervalKeys
from riskrun.analysis.methods import compare_methods
from riskrun.bounds.approximate import Bootstrap, bootstrap
from riskrun.bounds.certifier import Certifier
from riskrun.data.examples import Examples, ModelLosses
from riskrun.evaluation.loss_table import LossTable

DELTA, TRIALS = 0.2, 400
GRID = (np.arange(60_000) + 0.5) / 60_000


def values(losses: np.ndarray, chosen: list[risks.Risk]) -> np.ndarray:
    return np.array([[float(risk(x)) for risk in chosen] for x in losses])


def told_apart(draws: Bootstrap, delta: float) -> bool:
    return bool((draws.values[:, None] - draws.values + draws.margins(delta) < 0).any())


def populations(n: int) -> dict[str, np.ndarray]:
    """Two models' losses on equally likely examples. A fifth of samples lack the rare loss."""
    other = np.random.default_rng(0).permutation(GRID)
    return {
        "alike": np.stack([GRID**2, (0.9 * GRID + 0.1 * other) ** 2]),
        "ties": np.stack([np.floor(5 * GRID) / 4, np.floor(4 * GRID + other) / 4]),
        "0/1": 1.0 * np.stack([GRID > 0.8, (GRID > 0.85) | (other > 0.95)]),
        "a rare loss of D": np.stack([np.where(other < 1.5 / n, 1, GRID / 5), GRID / 5 + 0.5 / n]),
    }


def certified() -> None:
    """One risk at a time, so that its tests get as much of delta as they ever do."""
    names = ["mean", "cvar_0.2", "trimmed_0.1", "hrm_0.3_0.4", "extremile_2"]
    print(f"Certified differences at delta={DELTA}: the share of trials with a miss")
    for n in (30, 300, 3000):
        for name, population in populations(n).items():
            rng, shares = np.random.default_rng(n), []
            for risk in risks.resolve(names):
                truth, misses = values(population, [risk]), 0
                certifier = Certifier([risk], 1, "band", 2, DELTA, True, binary=name == "0/1")
                for _ in range(TRIALS):
                    _, uppers = certifier.certify(population[:, rng.integers(len(GRID), size=n)])
                    misses += (truth[:, None] - truth > uppers + 1e-9).any()
                shares.append(f"{risk} {misses / TRIALS:.1%}")
            print(f"  n={n}, {name}: {', '.join(shares)}")


def single() -> None:
    """One model and one risk, so that its own test gets as much of delta as it ever does."""
    cases = [
        ("0/1", "mean", 1.0 * (GRID > 0.8), 1),
        ("continuous", "mean", GRID**2, 1),
        ("exponential", "value_at_risk_0.2", -np.log(GRID), None),
        ("exponential", "exceedance_2", -np.log(GRID), None),
    ]
    print(f"Certified intervals at delta={DELTA}: the share of trials with a miss")
    for label, name, population, bound in cases:
        risk, rng, shares = risks.parse(name), np.random.default_rng(0), []
        certifier = Certifier([risk], bound, "band", 1, DELTA, False, binary=label == "0/1")
        for n in (30, 300, 3000):
            samples = rng.choice(population, (TRIALS, 1, n))
            lower, upper = np.array([certifier.certify(x)[0][0, 0] for x in samples]).T
            truth = float(risk(population))
            shares.append(f"n={n} {((truth < lower) | (truth > upper)).mean():.1%}")
        print(f"  {name} of {label} losses: {', '.join(shares)}")


def rows() -> None:
    chosen, rng = risks.resolve(None), np.random.default_rng(0)
    above = np.r_[np.linspace(1, 1e-3, 200_000), np.geomspace(1e-3, 1e-40, 200_000)[1:]]
    print("The 95% bootstrap on 1,000 losses: misses (and the share of intervals that are given)")
    for name, shape in (("exponential", stats.expon()), ("lognormal", stats.lognorm(1))):
        points = shape.isf(np.sqrt(above[1:] * above[:-1]))
        truth = np.array([float(risk(points, -np.diff(above))) for risk in chosen])
        samples = shape.rvs((TRIALS // 10, 10, 1000), random_state=rng)
        ends = np.concatenate(
            [bootstrap(x, chosen, seed=k).intervals(0.05) for k, x in enumerate(samples)]
        )
        missed = ((truth < ends[..., 0]) | (truth > ends[..., 1])).mean(0)
        given = np.isfinite(ends[..., 1]).mean(0)
        told = (f"{r} {m:.1%} ({g:.0%})" for r, m, g in zip(chosen, missed, given, strict=True))
        print(f"  {name}: {', '.join(told)}")


def spikes() -> None:
    """Equal means: one model has a lognormal spike in 2% of the rows, and the other its mean."""
    print("The 95% bootstrap beside rare spikes: the share of false verdicts")
    for sigma in (1, 1.5):
        for n in (200, 1000):
            rng, wrong = np.random.default_rng(0), 0
            for trial in range(TRIALS):
                spike = (rng.random(n) < 0.02) * rng.lognormal(0, sigma, n)
                added = np.stack([spike, np.full(n, 0.02 * np.exp(sigma**2 / 2))])
                losses = 0.1 * rng.exponential(size=n) + added
                wrong += told_apart(bootstrap(losses, [risks.Mean()], seed=trial), 0.05)
            print(f"  sigma={sigma}, n={n}: {wrong / TRIALS:.1%}")


def groups() -> None:
    """Equal group risks: one model errs in 20% of every group, the other only of its worst ones."""
    print("The 95% bootstrap of 200 rows in each group: the share of false verdicts")
    for name, count, worst in (("max", 4, 1), ("max", 8, 1), ("max", 20, 1), ("cvar_0.25", 20, 5)):
        rng, group, wrong = np.random.default_rng(0), np.arange(200 * count) % count, 0
        rates = np.stack([np.where(group < worst, 0.2, 0.1), np.full(len(group), 0.2)])
        for trial in range(TRIALS):
            errors, risk = 1.0 * (rng.random(rates.shape) < rates), risks.parse(f"group_{name}")
            wrong += told_apart(bootstrap(errors, [risk], 200, trial, group), 0.05)
        print(f"  {risk} of {count} groups: {wrong / TRIALS:.1%}")


def tails() -> None:
    """Squared errors of Student's t, beside those of a normal with the same variance."""
    print("The 95% bootstrap on squared t errors: misses of mean and cvar_0.1; false verdicts")
    chosen = risks.resolve(["mean", "cvar_0.1"])
    for freedom, n in product((2.5, 3, 4), (200, 1000)):
        rng, mean = np.random.default_rng(0), freedom / (freedom - 2)
        tail = stats.t.expect(np.square, (freedom,), lb=stats.t.isf(0.05, freedom)) / 0.05
        misses, wrong = np.zeros(2), 0
        for trial in range(TRIALS):
            losses = np.stack([rng.standard_t(freedom, n), rng.normal(0, mean**0.5, n)]) ** 2
            lower, upper = bootstrap(losses[:1], chosen, 200, trial).intervals(0.05)[0].T
            misses += (lower > [mean, tail]) | (upper < [mean, tail])
            wrong += told_apart(bootstrap(losses, chosen[:1], 200, trial), 0.05)
        shares = ", ".join(f"{count / TRIALS:.1%}" for count in (*misses, wrong))
        print(f"  {freedom} degrees of freedom, n={n}: {shares}")


def _dependent(draw: Callable[[np.random.Generator], tuple[np.ndarray, Examples]]) -> str:
    """``draw`` gives two models' standard normal noise. The losses are exp(noise/2)."""
    chosen, rng = risks.resolve(["mean", "cvar_0.2", "hrm_0.3_0.4"]), np.random.default_rng(0)
    truth = values(np.exp(stats.norm.ppf(GRID) / 2)[None], chosen)[0]
    misses, wrong = np.zeros(len(chosen)), 0
    for trial in range(TRIALS):
        noise, examples = draw(rng)
        draws = resample([ModelLosses(x, examples) for x in np.exp(noise / 2)], chosen, 300, trial)
        ends = draws.intervals(DELTA)[0]
        misses += (truth < ends[:, 0]) | (truth > ends[:, 1])
        wrong += told_apart(draws, DELTA)
    told = ", ".join(f"{risk} {m / TRIALS:.1%}" for risk, m in zip(chosen, misses, strict=True))
    return f"{told}; any difference {wrong / TRIALS:.1%}"


def dependent() -> None:
    print(f"Approximate intervals at delta={DELTA}")
    for count in (10, 30, 100):

        def clustered(rng: np.random.Generator, count: int = count) -> tuple[np.ndarray, Examples]:
            clusters = np.repeat(np.arange(count), rng.integers(5, 40, count))
            noise = rng.normal(size=(2, count))[:, clusters] + rng.normal(size=(2, len(clusters)))
            return noise / np.sqrt(2), Examples(np.arange(len(clusters)), clusters=clusters)

        print(f"  {count} clusters: {_dependent(clustered)}")

    def in_time(rng: np.random.Generator) -> tuple[np.ndarray, Examples]:
        noise = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=(2, 3200)))
        return noise[:, 200:], Examples(np.arange(3000), times=np.arange(3000.0))

    print(f"  3,000 rows in time, with a correlation of 0.9: {_dependent(in_time)}")


#: Each method's true level, and how much its seeds' levels differ. The lowest levels are tied.
METHODS = {
    "two alike, steady": ([1, 1], [0.003, 0.003]),
    "two alike": ([1, 1], [0.1, 0.1]),
    "three alike, one unsteady": ([1, 1, 1], [0.003, 0.003, 0.2]),
    "four alike": ([1, 1, 1, 1], [0.1, 0.1, 0.1, 0.1]),
    "four alike, one unsteady": ([1, 1, 1, 1], [0.003, 0.003, 0.003, 0.2]),
    "two tied pairs, far apart": ([1, 1, 3, 3], [0.003, 0.1, 0.003, 0.1]),
    "one far ahead of three": ([1, 2.4, 2.4, 2.4], [0.05, 0.15, 0.15, 0.15]),
}


def _over_seeds(levels: np.ndarray, spreads: np.ndarray, delta: float) -> str:
    chosen, examples = risks.resolve(["mean", "cvar_0.2"]), Examples(np.arange(300))
    unit = values(stats.gamma(2).ppf(GRID)[None], chosen)[0]
    rng, counts = np.random.default_rng(0), []
    for trial in range(TRIALS):
        losses = rng.exponential(size=300) + rng.exponential(size=(len(levels), 1, 300))
        by_seed = levels[:, None] * rng.normal(1, spreads[:, None], (len(levels), 3))
        runs = {
            f"{m} {seed}": ModelLosses(losses[m, 0] * factor, examples)
            for (m, seed), factor in np.ndenumerate(by_seed)
        }
        methods = {str(m): {s: f"{m} {s}" for s in range(3)} for m in range(len(levels))}
        keys = IntervalKeys(delta=delta, resamples=200, seed=trial)
        found = compare_methods(LossTable(runs), methods, chosen, keys)
        own, pairs = found.values, found.comparisons
        truth = np.outer(levels, unit).ravel()
        gaps = levels[pairs["method_a"].astype(int)] - levels[pairs["method_b"].astype(int)]
        gaps = gaps * unit.repeat(len(pairs) // len(unit))
        is_better = (pairs["verdict"] == "better").to_numpy()
        leads = is_better[pairs["rank_a"] == 1].reshape(len(unit), -1).all(1)
        counts.append(
            [
                ((truth < own["lower"]) | (truth > own["upper"])).mean(),
                ((gaps < pairs["lower"]) | (gaps > pairs["upper"])).mean(),
                (is_better & (gaps >= 0)).reshape(len(unit), -1).any(1).mean(),
                leads.mean(),
            ]
        )
    names = ["an interval misses", "a difference's", "any false verdict", "one beats all"]
    return ", ".join(f"{name} {x:.1%}" for name, x in zip(names, np.mean(counts, 0), strict=True))


def seeds() -> None:
    for delta in (DELTA, 0.05):
        print(f"Methods over three seeds at delta={delta}, for mean and cvar_0.2")
        for name, (levels, spreads) in METHODS.items():
            print(f"  {name}: {_over_seeds(np.array(levels), np.array(spreads), delta)}")


if __name__ == "__main__":
    listed = certified, single, rows, spikes, groups, tails, dependent, seeds
    parts = {part.__name__: part for part in listed}
    for name in sys.argv[1:] or parts:
        parts[name]()
