"""The paper's toy data: 1,000 points of one class around 50 of another."""

from dataclasses import dataclass

import numpy as np
import torch

from riskrun.data.examples import Data, Examples
from riskrun.data.inputs import TensorInputs
from riskrun.data.preprocessor import InputFormat
from riskrun.data.source import ClassSource
from riskrun.data.task import Task

SIZES, CENTRES, SPREADS = (1000, 50), (0.0, 1.0), (1.5, 0.5)


@dataclass(kw_only=True)
class Blobs(ClassSource):
    """Two Gaussian blobs. ``seed=0`` gives the paper's training points."""

    def load(self, preprocess: InputFormat = None) -> Data:
        # These are the draws of scikit-learn's make_blobs, which takes a second to import.
        rng = np.random.RandomState(self.seed % 2**32)
        train = np.concatenate(
            [rng.normal(c, s, (n, 2)) for n, c, s in zip(SIZES, CENTRES, SPREADS, strict=True)]
        )
        # Test labels are drawn too: fixed class counts would not be independent draws.
        rng = np.random.RandomState([self.seed % 2**32, 1])
        drawn = (rng.random_sample(len(train)) < SIZES[1] / len(train)).astype(np.int64)
        centres, spreads = (np.take(values, drawn)[:, None] for values in (CENTRES, SPREADS))
        points = np.concatenate([train, rng.normal(centres, spreads, train.shape)])
        pool = Examples(
            np.tile(np.arange(1, len(train) + 1), 2),
            TensorInputs(torch.from_numpy(points).float()),
            torch.from_numpy(np.concatenate([np.repeat([0, 1], SIZES), drawn])),
            origin=f"blobs {self.seed}",
        )
        task = Task([2], ["0", "1"])
        return Data(self.split_at(pool, len(train), task), task)
