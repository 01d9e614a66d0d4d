"""Reading ``data=``: new labelled rows, images or arrays for a trained run.

They are preprocessed like the run's own data, with nothing refitted. Their weights, groups,
clusters and times (their *roles*) come from the columns that the run used, unless keys name others.

The examples' ``identity`` depends only on the rows that were read, and not on a run's encoding. So
any runs that can read one file are compared on it.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from riskrun.data.arrays import as_examples, in_order
from riskrun.data.examples import Examples
from riskrun.data.images.decoding import ImageTransform, list_images, subfolders
from riskrun.data.images.folder import ImageTable, group_columns, new_image_table
from riskrun.data.images.inputs import ImagePreprocessor, StreamedImages
from riskrun.data.inputs import digest
from riskrun.data.keys import AssessedExamples
from riskrun.data.metadata import Metadata, TableRows
from riskrun.data.preprocessor import Preprocessor, is_path
from riskrun.data.tables.dialect import name_key
from riskrun.data.tables.preprocessor import TablePreprocessor
from riskrun.data.tables.roles import ORDER, read_roles, read_targets
from riskrun.data.tables.structure import repeated_id
from riskrun.data.tables.table import Table
from riskrun.data.task import Task
from riskrun.errors import InputError, MissingData, listing
from riskrun.evaluation.keys import ExampleKeys, PredictionKeys
from riskrun.files import full_path
from riskrun.progress import log
from riskrun.runs.run import Run

ROLES = ("weight", "group", "cluster", "time")
#: As the value of ``cluster``, this says that new rows are independent.
NO_CLUSTERS = "none"
_NO_COLUMN = {("time", ORDER), ("cluster", NO_CLUSTERS)}


def read_new_data(
    run: Run, source: Any, keys: PredictionKeys, dtype: torch.dtype, weighted: bool
) -> Examples:
    """``source`` is a path, or examples in memory. ``dtype`` is the model's float type."""
    fitted, keys = run.preprocessor, replace(keys, target=target_column(run, keys))
    if is_path(source) and not (source := full_path(source)).exists():
        raise MissingData(f"data={source} does not exist.")
    reading = _reading_keys(run, keys)
    if isinstance(fitted, TablePreprocessor):
        examples = _table_rows(source, fitted, reading)
    elif fitted.images is None:
        examples = _arrays(source, fitted, dtype)
    elif (listed := new_image_table(source, reading, keys.target, run.dataset_keys)) is not None:
        examples = _listed_images(listed, fitted, keys)
    else:
        examples = _class_folders(source, fitted.task.classes or [], fitted.images)
    if isinstance(fitted, ImagePreprocessor) and isinstance(examples.inputs, StreamedImages):
        fitted.check_depth(examples.inputs.refs)
    examples = _with_roles_of_run(examples, run, keys, weighted)
    return replace(examples, identity=_identity(examples, keys.target))


def column_keys(keys: Mapping[str, Any]) -> PredictionKeys:
    """Those of ``keys`` that name columns. With a run, ``model`` may be a module instead."""
    is_module = isinstance(keys.get("model"), nn.Module)
    return PredictionKeys.pick({**keys, "model": None} if is_module else keys)


def target_column(run: Run, keys: PredictionKeys) -> str | None:
    """The column of true answers: the one that ``keys`` name, or else the run's own."""
    return keys.target or run.preprocessor.saved.get("target") or run.dataset_keys.get("target")


def _identity(examples: Examples, target: str | None) -> str:
    """A hash of which rows of the source these are, their target, and their weights."""
    weights = "" if examples.weights is None else examples.weights
    if not examples.tables:
        return digest("new examples", "\n".join(map(str, examples.ids)), weights)
    table, rows = examples.tables[0]
    return digest("new rows", str(table.match(target or "target")), rows, weights)


# The four kinds of data


def _table_rows(source: Any, fitted: TablePreprocessor, keys: PredictionKeys) -> Examples:
    assert keys.target is not None
    table = fitted.read_rows(source, keys, also=[keys.target])
    targets, labelled = _targets(table, keys.target, fitted.task)
    rows, shown = np.arange(len(table)), [*fitted.encoder.names, *fitted.saved.get("ids", ())]
    return Examples(
        rows + 1,
        fitted.encoder.inputs(table),
        torch.from_numpy(targets),
        metadata=Metadata.by(TableRows.of(table, [keys.target], shown)),
        tables=[(table, rows)],
    ).take(labelled)


def _listed_images(listed: ImageTable, fitted: Preprocessor, keys: PredictionKeys) -> Examples:
    """Images that a table lists."""
    assert fitted.images is not None
    table, target = listed.table, keys.target or "target"
    table.dialect.cuts.update(fitted.saved.get("cuts", {}))
    targets, labelled = _targets(table, target, fitted.task)
    refs = [listed.refs[row] for row in labelled]
    return Examples(
        np.array([ref.name for ref in refs]),
        StreamedImages(refs=refs, preprocess=fitted.images),
        torch.from_numpy(targets[labelled]),
        metadata=Metadata.by(TableRows.of(table, [target, listed.file], rows=labelled)),
        tables=[(table, labelled)],
    )


def _targets(table: Table, target: str, task: Task) -> tuple[np.ndarray, ...]:
    """Every row's target, and the rows that have one."""
    if table.match(target) is None:
        raise InputError(
            f"{table.path} has no column {target!r} with the true answers. Name it with target=. "
            "For rows without answers, use riskrun predict."
        )
    return read_targets(table, target, task.classes)


def _reading_keys(run: Run, keys: PredictionKeys) -> PredictionKeys:
    """``keys``, with the run's weights, and its word that a target of −999 is an amount."""
    own, numeric = run.dataset_keys, keys.numeric or []
    if name_key(own.get("target") or "") in map(name_key, own.get("numeric") or ()):
        numeric = [*numeric, str(keys.target)]
    return replace(keys, numeric=numeric, weight=keys.weight or own.get("weight"))


def _class_folders(root: Any, classes: list[str], preprocess: ImageTransform) -> Examples:
    """Images in a folder for each class."""
    if not (isinstance(root, Path) and root.is_dir()):
        raise InputError(
            "This model takes images. Set data= to a table of them, or to a folder with "
            "one for each class."
        )
    if others := [folder.name for folder in subfolders(root) if folder.name not in classes]:
        raise InputError(
            f"{root} has folders unknown to the model: {listing(others, 5)}. Its classes "
            f"are {listing(classes, 10)}. Set data= to the folder that holds those."
        )
    refs = list_images(root, root)
    if loose := [ref.name for ref in refs if "/" not in ref.name]:
        raise InputError(f"{root / loose[0]} has no class. Move it into its class's folder.")
    if not refs:
        raise MissingData(f"{root} holds no images.")
    return Examples(
        np.array([ref.name for ref in refs]),
        StreamedImages(refs=refs, preprocess=preprocess),
        torch.tensor([classes.index(ref.name.partition("/")[0]) for ref in refs]),
    )


def _arrays(source: Any, fitted: Preprocessor, dtype: torch.dtype) -> Examples:
    """``(inputs, targets)`` or a ``Dataset``."""
    if isinstance(source, Path):
        raise InputError(
            "This model was trained on arrays or a Dataset, and not on a file. Give new examples "
            "in Python, as data=(inputs, targets)."
        )
    if isinstance(source, tuple | list) and len(source) >= 2:
        source = (in_order(source[0], fitted.saved.get("columns", [])), *source[1:])
    examples, task = as_examples(source, dtype), fitted.task
    if task.classes is None:
        return replace(examples, targets=examples.targets.double())
    targets = examples.targets
    if targets.ndim != 1 or not torch.isin(targets, torch.arange(task.outputs)).all():
        raise InputError(f"The targets must be class numbers, from 0 to {task.outputs - 1}.")
    return replace(examples, targets=targets.long())


# Weights, groups, clusters and times


def with_roles(examples: Examples, keys: ExampleKeys | AssessedExamples) -> Examples:
    """The examples with the roles that ``keys`` name, from the first of their ``tables``."""
    time = getattr(keys, "time", None)
    if not examples.tables:
        for role in ROLES:
            if (name := getattr(keys, role)) and (role, name) not in _NO_COLUMN:
                raise InputError(f"{role}={name} is not valid: these examples have no columns.")
        return replace(examples, times=np.arange(1.0, len(examples) + 1)) if time else examples
    table, rows = examples.tables[0]
    keys = replace(keys, cluster=None) if keys.cluster == NO_CLUSTERS else keys
    found: dict[str, Any] = read_roles(table, keys, rows)
    return replace(examples, **{name: values[rows] for name, values in found.items()})


def _with_roles_of_run(
    examples: Examples, run: Run, keys: PredictionKeys, weighted: bool
) -> Examples:
    """:func:`with_roles`, with the run's own column for each role that ``keys`` do not name."""
    own = {role: run.dataset_keys.get(role) for role in ROLES}
    if not weighted:
        keys, own["weight"] = replace(keys, weight=None), None
    if not examples.tables:
        classes = run.task.classes
        if classes and (keys.group or own["group"]) in ("class", ["class"]):
            examples = replace(examples, groups=np.array(classes)[examples.targets.numpy()])
            keys = replace(keys, group=None)
        return with_roles(examples, keys)
    table = examples.tables[0][0]
    if run.preprocessor.images is not None:  # for images, group=class means the target's column
        target = keys.target or "target"
        own["group"] = group_columns(table, own["group"], target)
        keys = replace(keys, group=group_columns(table, keys.group, target))
    named = {role: getattr(keys, role) or _inherited(role, own[role], table) for role in ROLES}
    if not (named["cluster"] or named["time"]) and may_infer(run, keys):
        named["cluster"] = _repeated_id(table, run, [keys.target, *np.atleast_1d(named["group"])])
    return with_roles(examples, replace(keys, **named))


def may_infer(run: Run, keys: PredictionKeys) -> bool:
    """Whether to search new rows for a dependence that neither the run nor ``keys`` name."""
    return keys.cluster is None and run.dataset_keys.get("infer", True)


def _repeated_id(table: Table, run: Run, others: list[str | None]) -> str | None:
    """An id that repeats among the new rows, unless it is an input or one of the ``others``."""
    encoder = run.preprocessor.encoder
    used = {table.match(name) for name in [*(encoder.names if encoder else ()), *others] if name}
    if column := repeated_id(table, [name for name in table.columns if name not in used]):
        told = "%s: column %r is an id that repeats, as with cluster=%s. cluster=%s overrules this."
        log.info(told, table.path, column, column, NO_CLUSTERS)
    return column


def _inherited(role: str, columns: Any, table: Table) -> Any:
    """The run's own ``columns`` for a role, if the table has them. Only groups may be missing."""
    if not columns or (role, columns) == ("time", ORDER):
        return columns or None
    lacking = [name for name in np.atleast_1d(columns).tolist() if table.match(name) is None]
    if not lacking:
        return columns
    problem = f"{table.path} lacks the run's {role} column {lacking[0]!r}"
    if role != "group":
        way_out = ", or set weighted=false" if role == "weight" else ""
        raise InputError(f"{problem}. Name another with {role}={way_out}.")
    log.warning("%s, so its rows have no groups. Name another with group=.", problem)
    return None


def common_roles(
    runs: Collection[Run], keys: PredictionKeys, weighted: bool
) -> tuple[PredictionKeys, bool]:
    """``keys`` and ``weighted``, changed so that all these runs read new rows alike.

    Runs can only be compared under the same weights, clusters and times. If one run treats rows as
    dependent, all do. If the runs disagree on the weights, none are used.
    """
    for role in ("cluster", "time"):
        own = [*dict.fromkeys(run.dataset_keys.get(role) for run in runs)]
        if len(own) > 1 and getattr(keys, role) is None:
            column: Any = next(filter(None, own))
            told = "The runs differ in dataset.%s, so %r is used for all. %s= overrules this."
            log.warning(told, role, column, role)
            keys = replace(keys, **{role: column})
    weights = {run.dataset_keys.get("weight") for run in runs}
    if weighted and keys.weight is None and len(weights) > 1:
        log.warning(
            "The runs differ in dataset.weight, so they are compared without weights. weight= "
            "names a column for all."
        )
        weighted = False
    return keys, weighted
