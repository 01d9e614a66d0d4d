"""A trained run's predictions for new rows or images."""

from typing import Any, Literal

import pandas as pd
from torch import nn

from riskrun import files
from riskrun.analysis.control.given import GivenPredictor
from riskrun.evaluation.provenance import note_provenance
from riskrun.files import AnyPath, full_path
from riskrun.jobs.output import holds_output_dir, unused_path
from riskrun.keys.data import ReadKeys
from riskrun.options import Hardware, WhichModel, check_keys, takes
from riskrun.runs.loading import load_model, load_rule
from riskrun.runs.parts import GIVEN
from riskrun.runs.predictor import Predictor
from riskrun.runs.sweep import open_run
from riskrun.training.devices import local_rank


@takes(Hardware)
def load(
    run: AnyPath,
    *,
    checkpoint: Literal["auto", "final", "best"] = "auto",
    model: nn.Module | None = None,
    **keys: Any,
) -> Predictor | GivenPredictor:
    """A run's trained model with its preprocessing, ready to predict again and again.

    ``model`` receives the saved weights. It is needed only if the run's model was a Python object.
    """
    folder = open_run(full_path(run))
    if folder.config()["dataset"].get("kind") == GIVEN:
        return GivenPredictor(load_rule(folder), folder.dataset().preprocessor.saved[GIVEN])
    hardware = Hardware.build({"chunk_size": folder.config()["chunk_size"], **keys})
    module = load_model(folder, folder.choose(WhichModel(checkpoint=checkpoint).checkpoint), model)
    if model is None:  # nobody else holds it, so it need not travel for each prediction
        module.to(hardware.torch_device(local_rank()))
    return Predictor(module, folder.dataset().preprocessor, hardware)


@takes(ReadKeys, Hardware)
@holds_output_dir
def predict(
    run: AnyPath,
    input: Any,
    *,
    model: nn.Module | None = None,
    checkpoint: Literal["auto", "final", "best"] = "auto",
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> pd.DataFrame:
    """:func:`load` a run and :meth:`Predictor.predict`, writing to ``output_dir`` if it is set."""
    check_keys(keys, ReadKeys.keys() + Hardware.keys())
    reading = {name: keys.pop(name) for name in ReadKeys.keys() if name in keys}
    path = unused_path(output_dir)
    frame = load(run, checkpoint=checkpoint, model=model, **keys).predict(input, **reading)
    if path is not None:
        files.write_frame(path / "predictions.csv", frame)
        folder = open_run(full_path(run))
        which = str(folder.choose(checkpoint))
        note_provenance(path / "predictions.csv", folder.path, which, input, reading)
    return frame
