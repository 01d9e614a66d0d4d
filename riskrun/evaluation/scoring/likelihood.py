"""Language models' losses on texts, cached block by block."""

import json
from functools import cached_property
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch

from riskrun.data.inputs import digest
from riskrun.data.task import Task
from riskrun.evaluation.scoring.blocks import Blocks
from riskrun.files import cache_dir
from riskrun.models.language import LanguageModel, batches, nats, padded, windows
from riskrun.options import Hardware
from riskrun.training.losses import LOSSES
from riskrun.training.runner import ModelRunner

#: Texts to a cache file, which is the most that an interruption loses.
BLOCK = 128


class Scores(NamedTuple):
    """Each text's negative log-likelihood, its tokens, and 1 if those spell it exactly."""

    nats: np.ndarray
    tokens: np.ndarray
    is_exact: np.ndarray


class Likelihood:
    """One model on texts. The weights load only if some block is not cached."""

    def __init__(self, model: LanguageModel, context: int | None, hardware: Hardware) -> None:
        self.model, self.context, self.hardware = model, model.context(context), hardware
        recipe = (model.revision(), version("transformers"), self.context, hardware.precision)
        self._folder = cache_dir() / "losses" / digest(repr(recipe), *Scores._fields)

    @cached_property
    def _runner(self) -> ModelRunner:
        return ModelRunner(self.model.network(), Task([]), LOSSES["cross_entropy"], self.hardware)

    @torch.no_grad()
    def _compute(self, texts: list[str]) -> np.ndarray:
        tokens, is_exact = zip(*map(self.model.tokens, texts), strict=True)
        pending = [w for k, own in enumerate(tokens) for w in windows(k, own, self.context)]
        runner, totals = self._runner, np.zeros(len(texts))
        with runner.session():
            for batch in batches(pending, self.hardware.chunk_size):
                ids, mask = (part.to(runner.device) for part in padded(batch))
                found = map(nats, batch, ids, runner.outputs((ids, mask)))
                np.add.at(totals, [w.text for w in batch], torch.stack([*found]).cpu().numpy())
        return np.column_stack([totals, [len(own) - 1 for own in tokens], is_exact])

    def scores(self, texts: list[str]) -> Scores:
        blocks = Blocks(self._folder, self.model.name, "texts", len(Scores._fields), BLOCK)
        results = blocks.results(
            len(texts),
            lambda block: digest(json.dumps(texts[block])),
            lambda block: self._compute(texts[block]),
        )
        return Scores(*results.T)
