"""The risks' value and gradient on float32 Exp(1) losses, against sqwash and a plain sort."""

from collections.abc import Callable

import sqwash
import torch
from timing import print_hardware, race, show
from torch import Tensor

from riskrun import risks


def value_and_gradient(reduce: Callable[[Tensor], Tensor], losses: Tensor) -> Callable[[], None]:
    def work() -> None:
        losses.grad = None
        reduce(losses).backward()

    return work


def sort_and_dot(risk: risks.DistortionRisk, n: int) -> Callable[[Tensor], Tensor]:
    """The weights are made beforehand, and ties are ignored."""
    sigma = -risk.levels(torch.linspace(1, 0, n + 1, dtype=torch.float64)).diff().float()
    return lambda losses: torch.sort(losses).values @ sigma


def main() -> None:
    print_hardware()
    torch.manual_seed(0)
    superquantile = sqwash.SuperquantileReducer(superquantile_tail_fraction=0.05)
    for n, calls in ((1_000_000, 2), (128, 500)):
        losses = torch.empty(n).exponential_().requires_grad_()
        for risk in (risks.CVaR(0.05), risks.HRM(0.3, 0.4)):
            rivals = {"riskrun": risk, "sort and dot": sort_and_dot(risk, n)}
            torch.testing.assert_close(
                risk(losses), rivals["sort and dot"](losses), rtol=1e-4, atol=0
            )
            rivals["sqwash's CVaR"] = superquantile
            work = {name: value_and_gradient(reduce, losses) for name, reduce in rivals.items()}
            show(f"{risk}, {n:,} losses", race(work, 15, calls))

    for label, values in (
        ("Exp(1)", torch.empty(1_000_000).exponential_()),
        ("lognormal", torch.empty(1_000_000).log_normal_(0, 2)),
    ):
        for risk in risks.resolve(["chi_square_1", "chi_square_19", "kl_0.1", "kl_3"]):
            work = {"riskrun": value_and_gradient(risk, values.clone().requires_grad_())}
            show(f"{risk}, 1,000,000 {label} losses", race(work, 9))

    losses, defaults = torch.empty(1_000_000).exponential_(), risks.resolve(None)
    work = {
        "riskrun": lambda: risks.evaluate(defaults, losses),
        "its first call": lambda: risks.evaluate(risks.resolve(None), losses),
        "torch.sort": lambda: torch.sort(losses),
    }
    show(f"All {len(defaults)} default risks, 1,000,000 losses", race(work, 15))


if __name__ == "__main__":
    main()
