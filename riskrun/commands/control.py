"""Keep a risk under a limit, by certified intervals, sets or abstention.

usage: riskrun control (RUN | predictions=FILE) rule=RULE limit=LIMIT [key=value ...]

Conformal prediction and risk control: find the least conservative rule for which, with probability
1 - delta, a risk of a loss is within the limit. The result is a run, and riskrun predict applies
its rule. If no rule can be certified, the exit code is 1.

examples:
  riskrun control run rule=interval limit=0.1
  riskrun control run rule=set limit=0.05 each=class
  riskrun control run rule=abstain limit=0.05 'each=[sex,race]'
  riskrun control run rule=abstain limit=0.05 each=prediction
  riskrun control run rule=abstain loss=brier risk=cvar_0.2 limit=0.3
  riskrun control run rule=threshold loss=false_negative limit=0.1
  riskrun control predictions=scores.csv rule=abstain limit=0.05
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from riskrun.analysis.keys import ControlKeys
from riskrun.commands import Command, Invocation
from riskrun.errors import InputError
from riskrun.evaluation.keys import ExampleKeys, NewData, PredictionKeys
from riskrun.files import AnyPath, files_among
from riskrun.jobs.output import optional_path, writes_whole_folder
from riskrun.models.rules import RULES, describe_rules, rule_named
from riskrun.options import Hardware, Output, Sharing, WhichModel, check_keys, takes
from riskrun.reports.report import Paragraph, Report
from riskrun.runs.moved import MovedBackbone, MovedData, takes_new_places

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
    from torch import nn

    from riskrun.jobs.control import ControlResult


@takes(ControlKeys, PredictionKeys, WhichModel, Hardware, Sharing)
@takes_new_places
@writes_whole_folder
def control(
    run: AnyPath | nn.Module | BaseEstimator | None = None,
    data: Any = None,
    *,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> ControlResult:
    """The least conservative ``rule`` whose ``risk`` of ``loss`` is certified within ``limit``.

    ``run`` is one of these:

    - A run's folder. Its test split calibrates the rule, unless ``data`` has other labelled
      examples. If its model was a Python object, ``model=`` receives the weights.
    - A module, with ``data`` that it was not fitted to.
    - A fitted estimator, such as scikit-learn's, with ``(X, y)`` that it was not fitted to.
    - None. Then ``predictions=`` has any library's predictions, as for :func:`riskrun.assess`.

    Raises ``riskrun.errors.NotCertified`` if no threshold passes. With ``output_dir``, the result
    is written as a run.
    """
    from torch import nn

    from riskrun.data.arrays import on_host
    from riskrun.evaluation.sources import is_estimator
    from riskrun.jobs.control import add_rule
    from riskrun.runs.run import Run

    has_model = run is not None
    if has_model == (keys.get("predictions") is not None) or (data is not None and not has_model):
        raise InputError("Give either a run, with any data=, or predictions=FILE.")
    _check_keys(keys, has_model, isinstance(run, nn.Module), is_estimator(run))
    if not (isinstance(run, str | os.PathLike | nn.Module | None) or is_estimator(run)):
        raise InputError(
            f"control takes a run's folder, an nn.Module or an estimator, not a "
            f"{type(run).__name__}. A result has the first two as .path and .model; for any other "
            "model, give predictions=."
        )
    if isinstance(run, str | os.PathLike) and Path(run).is_file():
        raise InputError(
            f"{run} is no run's folder. If it has predictions, give it as predictions=."
        )
    path = optional_path(output_dir)
    inputs = files_among(run, data, keys.get("predictions"), keys.get("truth"))
    source = Run.open(run) if isinstance(run, str | os.PathLike) else run
    return add_rule(source, on_host(data), on_host(keys), path, inputs)


def _check_keys(keys: dict[str, Any], has_model: bool, is_module: bool, is_estimator: bool) -> None:
    """Refuse any key that this source would ignore, since the user may be relying on it."""
    if not has_model:
        source, usable = "predictions", ["features", *PredictionKeys.keys()]
    elif is_estimator:
        source, usable = "an estimator", ["features", "cluster", "time"]
    elif is_module:
        source, usable = "a module", ["cluster", "time", *Hardware.keys()]
    else:
        columns = [name for name in ExampleKeys.keys() if name not in ("id", "drop")]
        source, usable = "a run", [*columns, "target", *WhichModel.keys(), *Hardware.keys()]
        usable += Sharing.keys()
    given = [name for name, value in keys.items() if value is not None]
    usable += [name for name in ControlKeys.keys() if name != "features"]
    check_keys(given, usable, owner=f"control of {source}")
    request = ControlKeys.pick(keys)
    if request.rule is None or request.limit is None:
        rules = ", ".join(f"{name} (for {rule.takes})" for name, rule in RULES.items())
        raise InputError(
            f"Set rule and limit, as in rule=abstain limit=0.05. The rules are {rules}."
        )
    rule_named(request.rule)


def main(call: Invocation) -> None:
    run = call.folder() if call.folders else None
    with call.output_folder() as path:
        result = control(run, output_dir=path, **call.keys)
    Report([*result.summary, Paragraph(f"Results: {path}", wrap=False)]).show()


COMMAND = Command(
    __doc__,
    main,
    {
        "keys": [ControlKeys, Output],
        "with a run": [NewData, WhichModel, Hardware, Sharing],
        "with a run whose files have moved": [MovedData, MovedBackbone],
        "with predictions, or a table as data": [PredictionKeys],
    },
    epilogue=describe_rules(),
    takes_folders=True,
)
