"""New labelled examples, read as a trained model's own were, with nothing fitted anew."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from riskrun.data.arrays import as_examples, in_order
from riskrun.data.examples import Examples
from riskrun.data.images.decoding import ImageTransform, list_images, subfolders
from riskrun.data.images.folder import ImageTable, new_image_table
from riskrun.data.images.inputs import StreamedImages
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.preprocessor import Preprocessor, is_path
from riskrun.data.tables.reader import read_new_rows
from riskrun.data.tables.roles import (
    ORDER,
    read_clusters,
    read_groups,
    read_targets,
    read_times,
    read_weights,
)
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.errors import InputError, MissingData, listing
from riskrun.evaluation.keys import ExampleKeys, PredictionKeys
from riskrun.files import full_path


@dataclass
class Labelled:
    """Examples, and any ``table`` with their columns.

    ``places`` has their rows in it, unless their ids are those rows' numbers from 1.
    """

    split: Examples
    table: Table | None = None
    places: np.ndarray | None = None

    @property
    def rows(self) -> np.ndarray:
        return self.split.ids - 1 if self.places is None else self.places

    def described(self, keys: ExampleKeys) -> "Labelled":
        """With the weights, groups, clusters and times in the columns that ``keys`` name."""
        if self.table is None:
            return self._in_order(keys)
        table, rows, found = self.table, self.rows, dict[str, Any]()
        if keys.weight is not None:
            weights = read_weights(table, table.find(keys.weight, "weight"), rows)
            found["weights"] = torch.from_numpy(weights[rows])
        if keys.group:
            found["groups"] = read_groups(table, keys.group, cuts=keys.cuts)[rows]
        if keys.cluster is not None:
            found["clusters"] = read_clusters(table, keys.cluster)[rows]
        if keys.time is not None:
            found["times"] = read_times(table, keys.time, rows=rows)[rows]
        return replace(self, split=replace(self.split, **found))

    def _in_order(self, keys: ExampleKeys) -> "Labelled":
        """Examples that come from no table have their order, and no columns."""
        for role in ("weight", "group", "cluster", "time"):
            if (name := getattr(keys, role)) and (role, name) != ("time", ORDER):
                raise InputError(f"{role}={name} is not valid: these examples have no columns.")
        if keys.time is None:
            return self
        return replace(self, split=replace(self.split, times=np.arange(1.0, len(self.split) + 1)))

    def by_class(self, classes: list[str]) -> "Labelled":
        groups = np.array(classes)[self.split.targets.numpy()]
        return replace(self, split=replace(self.split, groups=groups))


def _targets(table: Table, keys: PredictionKeys, task: Task) -> tuple[np.ndarray, ...]:
    if keys.target is None or table.match(keys.target) is None:
        raise InputError(
            f"{table.path} has no column {keys.target!r} with the true answers. Name "
            "it with target=. For rows without answers, use riskrun predict."
        )
    return read_targets(table, keys.target, task.classes)


def _rows(source: Any, fitted: Preprocessor, keys: PredictionKeys) -> Labelled:
    assert fitted.encoder is not None and keys.target is not None
    names = fitted.encoder.names
    table = read_new_rows(source, [*names, keys.target], keys, fitted.rules, fitted.saved)
    table.dialect.cuts.update(fitted.saved.get("cuts", {}))
    targets, known = _targets(table, keys, fitted.task)
    inputs, ids = fitted.encoder.inputs(table), np.arange(1, len(table) + 1)
    split = Examples(inputs, torch.from_numpy(targets), ids, origin=inputs.digest())
    shown = [*names, *fitted.saved.get("ids", ())]
    split.described = Metadata.by(TableRows.of(table, [keys.target], shown))
    return Labelled(split.take(known), table)


def _listed_images(sheet: ImageTable, fitted: Preprocessor, keys: PredictionKeys) -> Labelled:
    assert fitted.images is not None
    keys = replace(keys, target=keys.target or "target")
    sheet.table.dialect.cuts.update(fitted.saved.get("cuts", {}))
    targets, known = _targets(sheet.table, keys, fitted.task)
    refs = [sheet.refs[row] for row in known]
    inputs, names = StreamedImages(refs=refs, preprocess=fitted.images), [r.name for r in refs]
    split = Examples(
        inputs, torch.from_numpy(targets[known]), np.array(names), origin=inputs.digest()
    )
    split.described = Metadata.by(TableRows.of(sheet.table, [keys.target, sheet.file], rows=known))
    return Labelled(split, sheet.table, known)


def _images(root: Any, classes: list[str], preprocess: ImageTransform) -> Examples:
    if not (isinstance(root, Path) and root.is_dir()):
        raise InputError(
            "This model takes images. Set data= to a table of them, or to a folder with "
            "one for each class."
        )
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
    return Examples(inputs, targets, np.array([ref.name for ref in refs]), origin=inputs.digest())


def _arrays(source: Any, fitted: Preprocessor, dtype: torch.dtype) -> Examples:
    if isinstance(source, Path):
        raise InputError(
            "This model was trained on arrays or a Dataset, and not on a file. Give new examples "
            "in Python, as data=(inputs, targets)."
        )
    if isinstance(source, tuple | list) and len(source) >= 2:
        source = (in_order(source[0], fitted.saved.get("columns", [])), *source[1:])
    split = as_examples(source, dtype)
    return replace(split, targets=_as_targets(split.targets, fitted.task))


def _as_targets(targets: torch.Tensor, task: Task) -> torch.Tensor:
    if task.classes is None:
        return targets.double()
    if targets.ndim != 1 or not torch.isin(targets, torch.arange(task.outputs)).all():
        raise InputError(f"The targets must be class numbers, from 0 to {task.outputs - 1}.")
    return targets.long()


def read_labelled(
    source: Any,
    fitted: Preprocessor,
    keys: PredictionKeys,
    dtype: torch.dtype,
    spec: Mapping[str, Any],
) -> Labelled:
    """``source`` is a path, or examples in memory. ``dtype`` is the model's float type, and
    ``spec`` the configuration of the built-in dataset that it was trained on, if any."""
    if is_path(source) and not (source := full_path(source)).exists():
        raise MissingData(f"data={source} does not exist.")
    if fitted.encoder is not None:
        return _rows(source, fitted, keys)
    if fitted.images is not None and (sheet := new_image_table(source, keys, spec)) is not None:
        return _listed_images(sheet, fitted, keys)
    if fitted.images is None:
        return Labelled(_arrays(source, fitted, dtype))
    return Labelled(_images(source, fitted.task.classes or [], fitted.images))
