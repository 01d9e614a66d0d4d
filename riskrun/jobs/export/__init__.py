"""The work of ``export``: make a run's ONNX file, check it against ``predict``, and describe it.

torch's exporter traces the very code that ``predict`` runs, so each stage is written once.
``inputs.py`` adds the steps from raw columns or pixels, and ``graph.py`` what torch lacks: strings
and trees.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
from torch import nn

from riskrun import __version__, files
from riskrun.data.arrays import float_type
from riskrun.data.task import Classification
from riskrun.errors import InputError, RunFailed, first_line, listing
from riskrun.jobs.export.graph import to_onnx
from riskrun.jobs.export.inputs import RawInputs, raw_inputs
from riskrun.progress import log, silenced
from riskrun.reports.model_card import describe_promise, model_card
from riskrun.runs.predictor import Predictor
from riskrun.runs.privacy import check_no_rows
from riskrun.runs.run import Run, Which
from riskrun.training.devices import temporarily_on

#: Two libraries round differently, which can tip a row over a threshold. So this share of the rows
#: may get other decisions from a rule, provided that the model's own outputs agree.
TIPPED_SHARE = 0.002
#: Where large float32 weights cancel, those may be this many tolerances off, in as few rows.
CANCELLATION = 100


@dataclass
class ExportResult:
    """What :func:`riskrun.export` returns: the contents of its three files."""

    model: bytes = field(repr=False)
    schema: dict[str, Any] = field(repr=False)
    card: str = field(repr=False)
    path: Path | None = None


def export_run(
    run: Run, which: Which, head: nn.Module | None, keep_rows: bool, path: Path | None
) -> ExportResult:
    """Export one of a run's models, and write it to any ``path``. ``head`` is as for ``load``."""
    run.require_done()
    if not run.has_model():
        raise InputError(f"{run.path} has a rule for another library's predictions, and no model.")
    if (hardware := run.hardware({"device": "cpu"})).precision == "bf16":
        raise InputError(
            f"The rule of {run.path} was certified at precision=bf16, which cannot be exported. "
            "Run riskrun control again, with precision=fp32."
        )
    if (encoder := run.preprocessor.encoder) is not None and encoder.texts:
        texts = listing(repr(text.name) for text in encoder.texts)
        raise InputError(
            f"Free text cannot be exported, and this model reads {texts}. Train without "
            "dataset.text, or serve the run with riskrun.load."
        )
    check_no_rows(run, keep_rows)
    for warning in run.warnings():
        log.warning("%s", warning)
    predictor = run.predictor(which, hardware, head)
    inputs = raw_inputs(run.preprocessor, float_type(predictor.module))
    with temporarily_on(predictor.module, predictor.runner.device):
        model, outputs = to_onnx(predictor.runner, inputs)
    schema = {
        "target": run.preprocessor.saved.get("target"),
        "classes": run.task.classes,
        **describe_promise(run),
        "inputs": inputs.schema,
        "outputs": outputs,
        "check": _check(model, outputs, predictor, inputs),
        "riskrun": __version__,
    }
    result = ExportResult(model, schema, model_card(schema, run, which))
    if path is not None:
        with files.atomic(path / "model.onnx") as file:
            file.write(model)
        files.write_json(path / "schema.json", schema)
        files.write_text(path / "model_card.md", result.card)
    return result


def _check(
    model: bytes, outputs: list[dict[str, Any]], predictor: Predictor, inputs: RawInputs
) -> str:
    """Raise ``RunFailed`` unless the file agrees with ``predict``. Returns what was checked."""
    options, trials = onnxruntime.SessionOptions(), inputs.trials(np.random.default_rng(0))
    options.log_severity_level = 4  # an error is raised too
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        results = [session.run(None, feed) for _, feed in trials]
    except Exception as error:  # its errors have no common base
        raise InputError(f"onnxruntime cannot run this model: {first_line(error)}") from error
    with silenced():
        expected = pd.concat([predictor.predict(rows) for rows, _ in trials], ignore_index=True)
    # Made-up inputs may be outside a user's module's domain, and then there is nothing to compare.
    is_defined = expected.select_dtypes("float").notna().all(axis=1).to_numpy()
    task, count = predictor.preprocessor.task, is_defined.sum()
    if not count:
        raise RunFailed("The model predicts NaN for every trial input, so it cannot be checked.")
    for output, *parts in zip(outputs, *results, strict=True):
        name, found = output["column"], np.concatenate(parts)[is_defined]
        wanted = expected[name].to_numpy()[is_defined]
        if name == "set" and isinstance(task, Classification):
            wanted = np.stack([np.isin(task.names(found.shape[1]), members) for members in wanted])
        if found.dtype.kind == "f":
            unit = task.scale + np.abs(wanted - task.shift)  # far inputs give large outputs
            with np.errstate(invalid="ignore"):  # an interval may be infinite
                errors = np.where(found == wanted, 0, abs(found - wanted) / unit / inputs.tolerance)
        else:
            errors = np.where((found == wanted).reshape(count, -1).all(1), 0, np.inf)
        is_models = name == "unfamiliar" or name.startswith(("prediction", "probability"))
        wrong = np.flatnonzero(~(errors <= 1))
        if len(wrong) > TIPPED_SHARE * count or (is_models and not errors.max() <= CANCELLATION):
            raise RunFailed(
                "The exported model differs from riskrun predict, so nothing was written. Its "
                f"{name} differs on {len(wrong):,} of {count:,} trial inputs, as in "
                f"{found[wrong[0]]} for {wanted[wrong[0]]}. Your own module must not be random in "
                "evaluation mode, or depend on the rest of its batch."
            )
    return f"It agreed with riskrun predict on {count:,} made-up {inputs.trials_are}."
