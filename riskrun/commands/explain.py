"""Show where a model fails, or where it is worse than another.

usage: riskrun explain (RUN [RUN] | predictions=FILE | losses=FILE | scores=FILE) [key=value ...]

Search some rows for slices in which the risk is high, and certify them on others. For one model,
also say how much of the tail can be foreseen, and for a run, which inputs matter.

examples:
  riskrun explain run
  riskrun explain run risk=cvar_0.2 loss=brier 'by=[age,sex,region]'
  riskrun explain run data=october.csv
  riskrun explain old_run new_run
  riskrun explain predictions=scores.csv truth=customers.csv
  riskrun explain losses=results.csv value=loss loss_bound=1
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from riskrun.analysis.keys import ExplainKeys
from riskrun.commands import Command, Invocation
from riskrun.errors import InputError
from riskrun.evaluation.keys import LossFileKeys, NewData, PredictionKeys, SeenKeys
from riskrun.files import AnyPath, as_paths, files_among
from riskrun.jobs.output import optional_path, writes_whole_folder
from riskrun.options import Hardware, Output, WhichModel, check_keys, takes
from riskrun.reports.report import Paragraph, Report
from riskrun.runs.moved import MovedBackbone, MovedData, takes_new_places

if TYPE_CHECKING:
    from riskrun.analysis.explain.explanation import Explanation

#: The keys that may give the losses in place of a run.
FILE_KEYS = ("predictions", "losses", "scores")
_RUN_KEYS = (ExplainKeys, PredictionKeys, SeenKeys, WhichModel, Hardware)


@takes(ExplainKeys, PredictionKeys, LossFileKeys, SeenKeys, WhichModel, Hardware)
@takes_new_places
@writes_whole_folder
def explain(
    run: Any = None,
    data: Any = None,
    *,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Explanation:
    """The slices of the rows in which a model is shown to be worse than elsewhere, or than another.

    ``run`` is a run's folder, or a list of two. Its test split is explained, unless ``data`` has
    other labelled rows. If its model was a Python object, ``model=`` receives the weights.
    ``run`` may instead be a fitted estimator, such as scikit-learn's, or two in a list or a
    mapping, with ``(X, y)`` that they were not fitted to.

    Without a run, ``predictions=``, ``losses=`` or ``scores=`` has files or frames, as for
    :func:`riskrun.assess`. Their other columns describe the rows.

    ``keys`` are those of ``riskrun explain``. Nothing is written without ``output_dir``.
    """
    from riskrun.data.arrays import on_host
    from riskrun.evaluation.sources import is_estimator
    from riskrun.jobs import explain as job
    from riskrun.runs.sweep import find_runs

    keys = on_host({name: value for name, value in keys.items() if value is not None})
    models = run if isinstance(run, Mapping) else {"model": run}
    if isinstance(run, list | tuple):
        models = {f"model_{number}": model for number, model in enumerate(run, 1)}
    if models and all(map(is_estimator, models.values())):
        check_keys(keys, [ExplainKeys, "drop", "cluster", "time"], owner="explain of an estimator")
        result = job.explain_estimators(models, on_host(data), keys)
    elif run is None:
        result = job.explain_files(_file_source(data, keys), keys)
    else:
        _check_runs(run, keys)
        result = job.explain_runs(find_runs(as_paths(run)), on_host(data), keys)
    if (path := optional_path(output_dir)) is not None:
        inputs = files_among(run, data, *map(keys.get, [*FILE_KEYS, "truth"]))
        job.write_explanation(path, result, inputs)
    return result


def _check_runs(run: Any, keys: dict[str, Any]) -> None:
    folders = run if isinstance(run, list | tuple) else [run]
    if not (folders and all(isinstance(folder, str | os.PathLike) for folder in folders)):
        raise InputError(
            f"explain takes a run's folder or an estimator, not a {type(run).__name__}. A result "
            "has its folder as .path. Give a frame as losses= or predictions=."
        )
    check_keys(keys, _RUN_KEYS, owner="explain of a run")


def _file_source(data: Any, keys: dict[str, Any]) -> str:
    """Which of ``FILE_KEYS`` is given. Any key that this source would ignore is refused."""
    check_keys(keys, [*_RUN_KEYS, LossFileKeys])
    if len(given := [name for name in FILE_KEYS if name in keys]) != 1 or data is not None:
        raise InputError(
            "Give a run, with any data=; or else one of predictions=FILE, losses=FILE and "
            "scores=FILE. See riskrun explain --help."
        )
    (source,) = given
    if source != "predictions" and keys.get("loss", "auto") != "auto":
        raise InputError(
            f"loss= is for runs and predictions. Name the {source}' column with value=."
        )
    usable = PredictionKeys if source == "predictions" else LossFileKeys
    check_keys(keys, [ExplainKeys, usable], owner=f"explain of {source}")
    return source


def main(call: Invocation) -> None:
    from riskrun.reports.explanation import explanation_summary

    with call.output_folder() as path:
        result = explain(call.folders or None, output_dir=path, **call.keys)
    Report([*explanation_summary(result), Paragraph(f"Results: {path}", wrap=False)]).show()


COMMAND = Command(
    __doc__,
    main,
    {
        "keys": [ExplainKeys, Output],
        "with a run": [NewData, SeenKeys, WhichModel, Hardware],
        "with a run whose files have moved": [MovedData, MovedBackbone],
        "with predictions, or a table as data": [PredictionKeys],
        "with losses or scores": [LossFileKeys],
    },
    takes_folders=True,
)
