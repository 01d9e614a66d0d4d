"""A trained run's predictions for new rows or images."""

import os
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
import torch
from torch import nn

from riskrun import files
from riskrun.api.assessing import unused_path
from riskrun.api.keys import AnyPath, HardwareKeys
from riskrun.api.trained import Choice, load_model
from riskrun.data.encoder import Encoder
from riskrun.data.images import ImageRef, Preprocess, list_images
from riskrun.data.own import as_inputs
from riskrun.data.pixels import StreamedImages
from riskrun.data.reader import Decimal, read_table
from riskrun.data.split import Inputs, Task, TensorInputs
from riskrun.errors import InputError, MissingData, first_line
from riskrun.files import full_path
from riskrun.progress import Progress
from riskrun.runs import SweepFolder, open_folder
from riskrun.training.learner import Learner
from riskrun.training.losses import resolve_loss
from riskrun.training.settings import Hardware

#: With more classes than this, only the predicted one's probability is written.
LISTED_CLASSES = 100


def _images(path: Path, saved: dict[str, Any]) -> tuple[Inputs, dict[str, Any]]:
    refs = list_images(path, path) if path.is_dir() else [ImageRef(path.name, str(path))]
    if not refs:
        raise MissingData(f"{path} holds no images.")
    images = StreamedImages(refs=refs, preprocess=Preprocess(**saved))
    return images, {"file": [ref.name for ref in refs]}


def _rows(path: Path, saved: dict[str, Any], decimal: Decimal) -> tuple[Inputs, dict[str, Any]]:
    table, encoder = read_table(path, decimal), Encoder.restore(saved["table"])
    if table.delimiter == saved["delimiter"]:
        table.usual_mark = saved["decimal_mark"]
    inputs, used = encoder.encode(table), {table.match(f.name) for f in encoder.features}
    ids = [name for name in table.columns if name not in used and table.looks_like_id(name)]
    kept = {
        name: table.text(name)
        for name in ids
        if not name.startswith(("Unnamed", "row", "prediction", "probability"))
    }
    return TensorInputs(inputs), {"row": np.arange(1, len(table) + 1), **kept}


def _numbers(path: Path, decimal: Decimal) -> np.ndarray:
    if path.suffix.lower() != ".npy":
        table = read_table(path, decimal)
        return np.stack([table.strict_numbers(name) for name in table.columns], 1)
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a plain array: {first_line(error)}") from None


def _inputs(
    source: Any, dataset: dict[str, Any], decimal: Decimal, dtype: torch.dtype
) -> tuple[Inputs, dict[str, Any]]:
    """The model's inputs, and the columns that identify them."""
    saved, shape = dataset["preprocessing"], dataset["task"]["input_shape"]
    if isinstance(source, str | os.PathLike):
        if not (path := full_path(source)).exists():
            raise MissingData(f"input={path} does not exist.")
        if "images" in saved:
            return _images(path, saved["images"])
        if "table" in saved:
            return _rows(path, saved, decimal)
        source = _numbers(path, decimal)
    elif saved:
        raise InputError("This run applies its saved preprocessing to files. Give input as a path.")
    values = as_inputs(source, dtype)
    if list(values.shape[1:]) != shape or not len(values):
        raise InputError(
            f"Each input must have shape {shape}, and the whole has {list(values.shape)}."
        )
    if len(bad := (~values.isfinite()).nonzero()):
        raise InputError(f"Row {int(bad[0, 0]) + 1} of the input has a gap, NaN or infinity.")
    return TensorInputs(values), {"row": np.arange(1, len(values) + 1)}


def _columns(predictions: torch.Tensor, task: Task) -> pd.DataFrame:
    if task.classes is None:
        values = predictions.reshape(len(predictions), -1).numpy()
        names = [f"prediction_{k + 1}" for k in range(values.shape[1])]
        return pd.DataFrame(values, columns=names if len(names) > 1 else ["prediction"])
    chances = predictions.double().softmax(1).numpy()
    classes = [*task.classes, *map(str, range(len(task.classes), chances.shape[1]))]
    columns = {"prediction": np.array(classes)[chances.argmax(1)], "probability": chances.max(1)}
    if len(classes) <= LISTED_CLASSES:
        columns |= {f"probability_{name}": chances[:, k] for k, name in enumerate(classes)}
    return pd.DataFrame(columns)


def predict(
    run: AnyPath,
    input: Any,
    *,
    model: nn.Module | None = None,
    checkpoint: Literal["auto", "final", "best"] = "auto",
    decimal: Decimal = "auto",
    output_dir: AnyPath | None = None,
    **keys: Unpack[HardwareKeys],
) -> pd.DataFrame:
    """Predictions in the target's own units or labels, a row for each input.

    ``input`` is a table, an image or a folder of images, whichever the run was trained on; for a
    run on plain arrays, it is an array or a file of one. ``model`` receives the saved weights, and
    is needed only for a run that was made from Python objects.
    """
    folder = open_folder(full_path(run))
    if isinstance(folder, SweepFolder):
        raise InputError(f"{run} is a sweep. Choose one run, such as '{folder.runs()[0].path}'.")
    hardware = Hardware.build({"chunk_size": folder.config()["chunk_size"], **keys})
    path, dataset = unused_path(output_dir), folder.dataset()
    model = load_model(folder, folder.choose(Choice(checkpoint=checkpoint).checkpoint), model)
    task = Task(**dataset["task"])
    learner = Learner(model, task, resolve_loss("auto", task), hardware)
    inputs, ids = _inputs(input, dataset, decimal, next(model.parameters()).dtype)
    inputs, count, parts = inputs.to(learner.device), len(next(iter(ids.values()))), []
    rows = torch.arange(count, device=learner.device if inputs.resident else "cpu")
    with learner.session(), torch.no_grad(), Progress("Predicting", count, "inputs") as progress:
        for batch in inputs.batches(rows.split(hardware.chunk_size)):
            parts.append(_columns(learner.predictions(batch).cpu(), task))
            progress.advance(len(batch))
    frame = pd.concat([pd.DataFrame(ids), pd.concat(parts, ignore_index=True)], axis=1)
    if path is not None:
        files.write_frame(path / "predictions.csv", frame)
    return frame
