"""Write a run's model as one ONNX file, with a model card.

usage: riskrun export RUN [key=value ...]

model.onnx holds the preprocessing, the model, its calibration and its rule. It takes raw columns or
pixels, and needs only onnxruntime. Nothing is written unless it agrees with riskrun predict.

examples:
  riskrun export safe output_dir=shipped
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from riskrun.commands import Command, Invocation
from riskrun.errors import amount, require_extra
from riskrun.files import AnyPath
from riskrun.jobs.output import optional_path, writes_whole_folder
from riskrun.options import Output, Sharing, WhichModel, check_keys, takes
from riskrun.runs.moved import MovedBackbone, takes_new_places

if TYPE_CHECKING:
    from torch import nn

    from riskrun.jobs.export import ExportResult


@takes(WhichModel, Sharing, MovedBackbone)
@takes_new_places
@writes_whole_folder
def export(
    run: AnyPath, *, model: nn.Module | None = None, output_dir: AnyPath | None = None, **keys: Any
) -> ExportResult:
    """A run's model in ONNX, with its schema and its card, written to ``output_dir`` if it is set.

    ``model`` receives the saved weights. It is needed only if the run's model was a Python object.
    """
    check_keys(keys, WhichModel.keys() + Sharing.keys())
    for package in ("onnx", "onnxruntime", "onnxscript"):
        require_extra(package, "onnx", "riskrun export")
    from riskrun.jobs.export import export_run
    from riskrun.runs.run import Run

    opened = Run.open(run)
    which = opened.choose(WhichModel.pick(keys).checkpoint)
    return export_run(opened, which, model, Sharing.pick(keys).keep_rows, optional_path(output_dir))


def main(call: Invocation) -> None:
    from riskrun.reports.report import Answers, Paragraph, Report

    folder = call.folder()
    with call.output_folder() as path:
        result = export(folder, output_dir=path, **call.keys)
    schema = result.schema
    answers = {"Promise": schema["promise"], "Check": schema["check"]}
    size = amount(len(result.model) / 1e6, 2)
    written = f"{path / 'model.onnx'} ({size} MB), with model_card.md and schema.json"
    Report([Answers(answers), Paragraph(written, wrap=False)]).show()


COMMAND = Command(
    __doc__, main, {"keys": [WhichModel, Sharing, MovedBackbone, Output]}, takes_folders=True
)
