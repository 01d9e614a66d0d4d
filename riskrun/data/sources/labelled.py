"""New labelled examples, read as a trained model's own were, with nothing fitted anew."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from riskrun.data.arrays import in_order
from riskrun.data.columns.roles import read_clusters, read_groups, read_times, read_weights
from riskrun.data.columns.table import Table
from riskrun.data.encoding.targets import read_targets
from riskrun.data.images.decoding import Preprocess, list_images, subfolders
from riskrun.data.images.pixels import StreamedImages
from riskrun.data.preprocessing import Preprocessor
from riskrun.data.preprocessing.base import is_path
from riskrun.data.reading.new_rows import read_new_rows
from riskrun.data.sources.own import as_split
from riskrun.data.split import Split, TensorInputs
from riskrun.data.task import Task
from riskrun.errors import InputError, MissingData, listing
from riskrun.files import full_path
from riskrun.keys.assessment import ExampleKeys, PredictionKeys


@dataclass
class Labelled:
    """A ``split`` from a ``table`` has that table's row numbers, from 1, as its ids."""

    split: Split
    table: Table | None = None

    def described(self, keys: ExampleKeys) -> "Labelled":
        """With the weights, groups, clusters and times in the columns that ``keys`` name."""
        if self.table is None:
            return self
        table, rows, found = self.table, self.split.ids - 1, dict[str, Any]()
        if keys.weight is not None:
            weights = read_weights(table, table.find(keys.weight, "weight"), rows)
            found["weights"] = torch.from_numpy(weights[rows])
        if keys.group:
            found["groups"] = read_groups(table, keys.group)[rows]
        if keys.cluster is not None:
            found["clusters"] = read_clusters(table, keys.cluster)[rows]
        if keys.time is not None:
            found["times"] = read_times(table, keys.time, rows=rows)[rows]
        return replace(self, split=replace(self.split, **found))


def _rows(source: Any, fitted: Preprocessor, keys: PredictionKeys) -> Labelled:
    assert fitted.encoder is not None and keys.target is not None
    names = [feature.name for feature in fitted.encoder.features]
    table = read_new_rows(source, [*names, keys.target], keys, fitted.rules, fitted.saved)
    if table.match(keys.target) is None:
        raise InputError(
            f"{table.path} has no column {keys.target!r} with the true answers. Name it with "
            "target=. For rows without answers, use riskrun predict."
        )
    targets, known = read_targets(table, keys.target, fitted.task.classes)
    inputs, ids = TensorInputs(fitted.encoder.encode(table)), np.arange(1, len(table) + 1)
    split = Split(inputs, torch.from_numpy(targets), ids, origin=inputs.digest())
    return Labelled(split.take(known), table).described(keys)


def _images(root: Any, classes: list[str], preprocess: Preprocess) -> Split:
    if not (isinstance(root, Path) and root.is_dir()):
        raise InputError("This model takes images. Set data= to a folder with one for each class.")
    folders = subfolders(root)
    if others := [folder.name for folder in folders if folder.name not in classes]:
        raise InputError(
            f"{root} has folders that are no class of the model: {listing(others, 5)}. Its classes "
            f"are {listing(classes, 10)}. Set data= to the folder that holds those."
        )
    refs = list_images(root, root)
    if loose := [ref.name for ref in refs if "/" not in ref.name]:
        raise InputError(f"{root / loose[0]} has no class. Move it into its class's folder.")
    if not refs:
        raise MissingData(f"{root} holds no images.")
    targets = torch.tensor([classes.index(ref.name.partition("/")[0]) for ref in refs])
    inputs = StreamedImages(refs=refs, preprocess=preprocess)
    return Split(inputs, targets, np.array([ref.name for ref in refs]), origin=inputs.digest())


def _arrays(source: Any, fitted: Preprocessor, dtype: torch.dtype) -> Split:
    if isinstance(source, Path):
        raise InputError(
            "This model was trained on arrays or a Dataset, and not on a file. Give new examples "
            "in Python, as data=(inputs, targets)."
        )
    if isinstance(source, tuple | list) and len(source) >= 2:
        source = (in_order(source[0], fitted.saved.get("columns", [])), *source[1:])
    split = as_split(source, dtype)
    return replace(split, targets=_as_targets(split.targets, fitted.task))


def _as_targets(targets: torch.Tensor, task: Task) -> torch.Tensor:
    if task.classes is None:
        return targets.double()
    if targets.ndim != 1 or not torch.isin(targets, torch.arange(task.outputs)).all():
        raise InputError(f"The targets must be class numbers, from 0 to {task.outputs - 1}.")
    return targets.long()


def read_labelled(
    source: Any, fitted: Preprocessor, keys: PredictionKeys, dtype: torch.dtype
) -> Labelled:
    """``source`` is a path, or examples in memory. ``dtype`` is the model's float type."""
    if is_path(source) and not (source := full_path(source)).exists():
        raise MissingData(f"data={source} does not exist.")
    if fitted.encoder is not None:
        return _rows(source, fitted, keys)
    if fitted.images is None:
        split = _arrays(source, fitted, dtype)
    else:
        split = _images(source, fitted.task.classes or [], fitted.images)
    if keys.group in ("class", ["class"]) and fitted.task.classes:
        split.groups = np.array(fitted.task.classes)[split.targets.numpy()]
    return Labelled(split)
