"""A pretrained model's results, cached block by block, so that an interruption loses little."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from riskrun.files import atomic
from riskrun.progress import Progress, log
from riskrun.training.devices import World


def _stored(path: Path, shape: tuple[int, ...]) -> np.ndarray | None:
    try:
        return stored if (stored := np.load(path)).shape == shape else None
    except (OSError, ValueError, EOFError):
        return None


def _store(path: Path, values: np.ndarray) -> None:
    try:
        with atomic(path) as file:
            np.save(file, values)
    except OSError as error:
        log.warning("Could not cache losses: %s", error)


@dataclass
class Blocks:
    """The model ``name`` has ``width`` numbers for each example, and ``size`` examples a file."""

    folder: Path
    name: str
    unit: str
    width: int
    size: int

    def results(
        self, count: int, key: Callable[[slice], str], compute: Callable[[slice], np.ndarray]
    ) -> np.ndarray:
        """A row for each example. ``key`` names a block's content. Workers take them in turn."""
        world, own, computed = World.current(), np.zeros((count, self.width)), 0
        starts = range(0, count, self.size)[world.rank :: world.size]
        blocks = [slice(start, start + self.size) for start in starts]
        with Progress(self.name, sum(len(own[block]) for block in blocks), self.unit) as progress:
            for block in blocks:
                path = self.folder / f"{key(block)}.npy"
                if (values := _stored(path, own[block].shape)) is None:
                    _store(path, values := compute(block))
                    computed += len(values)
                own[block] = values
                progress.advance(len(values))
        parts, counts = zip(*world.gather((own, computed)), strict=True)
        cached = count - sum(counts)
        log.info("%s: %s %s, %s of them cached.", self.name, f"{count:,}", self.unit, f"{cached:,}")
        return np.sum(parts, axis=0)
