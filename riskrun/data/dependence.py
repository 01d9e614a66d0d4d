"""Holding out rows that are not independent: the latest ones, or whole clusters."""

from dataclasses import dataclass

import numpy as np

from riskrun.errors import InputError
from riskrun.progress import log


@dataclass
class Dependence:
    """Every row's time and cluster. At least one of the two is known."""

    times: np.ndarray | None = None
    clusters: np.ndarray | None = None

    @property
    def reason(self) -> str:
        """Why bounds for independent examples do not apply."""
        how = "come in clusters" if self.times is None else "follow one another in time"
        return f"the rows {how}, so they are not independent draws"

    def hold_out(
        self, rows: np.ndarray, count: int, name: str, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows to keep, and as near to ``count`` rows as whole times or clusters allow."""
        units, kind = (self.clusters, "cluster") if self.times is None else (-self.times, "time")
        assert units is not None
        _, codes, sizes = np.unique(units[rows], return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            raise InputError(
                f"The rows to split all have the same {kind}, so none can be held out as {name}. "
                f"Check dataset.{kind}, or set dataset.{name}_fraction=0."
            )
        order = rng.permutation(len(sizes)) if self.times is None else np.arange(len(sizes))
        taken = np.abs(sizes[order].cumsum()[:-1] - count).argmin() + 1
        is_held = np.isin(codes, order[:taken])
        kept, held = rows[~is_held], rows[is_held]
        return (kept if self.times is None else self.apart(kept, held, name)), held

    def apart(self, earlier: np.ndarray, later: np.ndarray, name: str) -> np.ndarray:
        """The earlier rows, without those of a cluster that goes on among the later ones."""
        if self.clusters is None:
            return earlier
        shared = np.isin(self.clusters[earlier], self.clusters[later])
        if shared.all():
            raise InputError(
                f"Every cluster goes on into the {name} period, so no row is left to train on. Use "
                "dataset.time to judge later rows, or dataset.cluster to judge new clusters."
            )
        if shared.any():
            log.warning(
                "Left out %d earlier row(s) of clusters that go on into the %s period, so that "
                "no cluster is in two splits.",
                shared.sum(),
                name,
            )
        return earlier[~shared]
