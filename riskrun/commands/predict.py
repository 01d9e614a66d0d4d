"""Apply a trained run to new rows or images.

usage: riskrun predict DIR input=PATH [key=value ...]

Apply a trained run, with its saved preprocessing, and write predictions.csv.

examples:
  riskrun predict run input=new_houses.csv
  riskrun predict run input=photos output_dir=labelled
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from riskrun.commands import Command, Invocation
from riskrun.data.keys import ReadKeys
from riskrun.errors import InputError
from riskrun.files import AnyPath, write_frame
from riskrun.jobs.output import optional_path, writes_whole_folder
from riskrun.options import Hardware, Output, WhichModel, check_keys, key, takes
from riskrun.progress import log
from riskrun.runs.moved import MovedBackbone, takes_new_places

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from riskrun.analysis.control.external import ExternalPredictor
    from riskrun.runs.predictor import Predictor

#: The most columns on the terminal.
SHOWN_COLUMNS = 8


@dataclass(kw_only=True)
class PredictKeys(WhichModel):
    input: Path | None = key(None, "a table, an image, or a folder of images")


@takes(Hardware, MovedBackbone)
@takes_new_places
def load(
    run: AnyPath,
    *,
    checkpoint: Literal["auto", "final", "best"] = "auto",
    model: nn.Module | None = None,
    **keys: Any,
) -> Predictor | ExternalPredictor:
    """A run's trained model with its preprocessing, ready to predict many times.

    ``model`` receives the saved weights. It is needed only if the run's model was a Python object.
    For a rule on an estimator's predictions, it is that estimator.
    """
    from riskrun.runs.parts import GIVEN
    from riskrun.runs.privacy import warn_of_rows
    from riskrun.runs.run import Run

    check_keys(keys, Hardware.keys())
    opened = Run.open(run)
    if not opened.has_model():
        from riskrun.analysis.control.external import ExternalPredictor

        return ExternalPredictor(opened.rule(), opened.preprocessor.saved[GIVEN], model)
    warn_of_rows(opened)
    for warning in opened.warnings():
        log.warning("%s", warning)
    which = opened.choose(WhichModel(checkpoint=checkpoint).checkpoint)
    return opened.predictor(which, opened.hardware(keys), model)


@takes(ReadKeys, Hardware, MovedBackbone)
@takes_new_places
@writes_whole_folder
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
    from riskrun.evaluation.files.reference import note_provenance
    from riskrun.runs.run import Run

    check_keys(keys, ReadKeys.keys() + Hardware.keys())
    reading = {name: keys.pop(name) for name in ReadKeys.keys() if name in keys}
    path = optional_path(output_dir)
    frame = load(run, checkpoint=checkpoint, model=model, **keys).predict(input, **reading)
    if path is not None:
        file, opened = path / "predictions.csv", Run.open(run)
        write_frame(file, frame)
        note_provenance(file, opened.path, opened.choose(checkpoint), input, reading)
    return frame


def main(call: Invocation) -> None:
    from riskrun.reports.report import Paragraph, Report
    from riskrun.reports.tables import TextTable

    if not call.keys.get("input"):
        raise InputError("Set input= to a table, an image or a folder of images.")
    folder = call.folder()
    with call.output_folder() as path:
        frame = predict(folder, output_dir=path, **call.keys)
    written = Paragraph(f"{len(frame):,} predictions: {path / 'predictions.csv'}", wrap=False)
    shown = frame[:10]
    if len(frame.columns) > SHOWN_COLUMNS:  # the last ones have the rule's decisions
        shown = shown.drop(columns=shown.filter(regex="^probability_").columns)
    Report([TextTable.from_frame(shown.iloc[:, :SHOWN_COLUMNS]), written]).show()


COMMAND = Command(
    __doc__,
    main,
    {"keys": [PredictKeys, MovedBackbone, Hardware, Output], "with a table": [ReadKeys]},
    takes_folders=True,
)
