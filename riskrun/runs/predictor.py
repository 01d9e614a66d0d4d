"""A trained model with its preprocessing: unlabelled rows in, a frame of predictions out."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from riskrun.data.arrays import float_type, on_host
from riskrun.data.inputs import Batch, map_batch
from riskrun.data.keys import InputKeys, ReadKeys
from riskrun.data.preprocessor import Preprocessor
from riskrun.errors import InputError, first_line, listing
from riskrun.models.pipeline import Pipeline
from riskrun.options import Hardware, takes
from riskrun.progress import Progress, log
from riskrun.training.devices import device_of, restoring_devices, temporarily_on
from riskrun.training.losses import resolve_loss
from riskrun.training.runner import MISMATCH_ERRORS, ModelRunner


class Predictor:
    """A trained model with the preprocessing that it was trained with. ``module`` is the model.

    If ``hardware`` names another device than the module's, each call moves it there and back.
    """

    def __init__(self, module: nn.Module, preprocessor: Preprocessor, hardware: Hardware) -> None:
        self.module, self.preprocessor, self._dtype = module, preprocessor, float_type(module)
        task, self._stages = preprocessor.task, Pipeline.of(module).outputs
        with restoring_devices(module):
            self.runner = ModelRunner(module, task, resolve_loss("auto", task), hardware)
        self._is_moved = device_of(module) != self.runner.device

    @property
    def classes(self) -> list[str] | None:
        """The classes' names, or None for a regression."""
        return self.preprocessor.task.classes

    @takes(ReadKeys)
    def predict(self, input: Any, **keys: Any) -> pd.DataFrame:
        """Predictions in the target's own units or labels, a row for each input.

        ``input`` is a path, or examples in memory. For a table those are a frame, a dict of one row
        or of whole columns, a list of dicts, or an array with the input columns in order. For
        images they are paths, PIL images or arrays of bytes. ``keys`` say how a file is read.
        """
        encoded = self.preprocessor.encode(on_host(input), InputKeys.build(keys), self._dtype)
        runner, parts, was_training = self.runner, [], self.module.training
        inputs = encoded.inputs.to(runner.device)
        rows = torch.arange(encoded.size, device=runner.device if inputs.resident else "cpu")
        bar = Progress("Predicting", encoded.size, "inputs")
        placed = temporarily_on(self.module, runner.device) if self._is_moved else nullcontext()
        try:
            self.module.eval()
            with placed, runner.session(seeds=False), torch.no_grad(), bar:
                chunks = rows.split(runner.hardware.chunk_size)
                for chunk, batch in zip(chunks, inputs.batches(chunks), strict=True):
                    parts.append(self._columns(batch))
                    bar.advance(len(chunk))
        finally:
            self.module.train(was_training)
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        numbers = [values for values in columns.values() if values.dtype.kind == "f"]
        if len(bad := np.flatnonzero(~np.isfinite(numbers).all(0))):
            log.warning(
                "%d prediction(s) are infinite or NaN, for input %s. Those inputs may be far "
                "outside the training data, or training may have diverged.",
                len(bad),
                listing(bad + 1, 5),
            )
        if encoded.unfamiliar is not None:
            columns["unfamiliar"] = encoded.unfamiliar
        ids = {f"{name}_" if name in columns else name: x for name, x in encoded.ids.items()}
        return pd.DataFrame(ids | columns)

    def _columns(self, batch: Batch) -> dict[str, np.ndarray]:
        """The task's columns of ``predictions.csv``, and those that a rule adds."""
        predictions = self._predictions(batch).cpu()
        columns = self.runner.task.columns(predictions)
        for stage in self._stages:
            columns |= stage.columns(batch, predictions)
        return columns

    def _predictions(self, batch: Batch, retry: bool = True) -> Tensor:
        try:
            return self.runner.predictions(batch)
        except MISMATCH_ERRORS as error:
            if retry and self.runner.task.integers is None:  # perhaps floats came as integers
                return self._predictions(map_batch(lambda x: x.to(self._dtype), batch), False)
            raise InputError(f"The model cannot take this input: {first_line(error)}") from error
