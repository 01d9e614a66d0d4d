"""For figures."""

# TRANSITION
from typing import Any


def plan_jobs(plan: Any) -> Any:
    return plan.make_jobs()
