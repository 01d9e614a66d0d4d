"""Complexity measures and generalisation bounds of a loss table.

usage: riskrun complexity losses=FILE [key=value ...]

Rademacher and permutation complexity, covering numbers, and the bounds that follow from them.

examples:
  riskrun complexity losses=losses.csv loss_bound=1 width=0.05
  riskrun complexity losses=errors.csv loss_bound=1 vc_dimension=3
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from riskrun.analysis.keys import ComplexityKeys
from riskrun.commands import Command, Invocation
from riskrun.evaluation.keys import LossFileKeys
from riskrun.files import AnyPath, write_frame
from riskrun.jobs.output import optional_path, writes_whole_folder
from riskrun.options import Output, RiskList, takes

if TYPE_CHECKING:
    from riskrun.analysis.complexity import Complexity
    from riskrun.risks.catalog import Risks


@takes(ComplexityKeys)
@writes_whole_folder
def complexity(
    losses: Any, *, risks: Risks = None, output_dir: AnyPath | None = None, **keys: Any
) -> Complexity:
    """Complexity measures and generalisation bounds of ``losses``, given as to :func:`assess`."""
    from riskrun.analysis.complexity import measure_complexity
    from riskrun.data.arrays import on_host
    from riskrun.evaluation.loss_table import check_model_count
    from riskrun.evaluation.sources import losses_table
    from riskrun.risks import resolve

    settings, chosen, path = ComplexityKeys.build(keys), resolve(risks), optional_path(output_dir)
    table = losses_table(on_host(losses))
    check_model_count(len(table.columns))
    result = measure_complexity(table, chosen, settings)
    frames = {"complexity": result.measures, "bounds": result.bounds, "risk_bounds": result.risks}
    for name, frame in frames.items():
        if path is not None and len(frame):
            write_frame(path / f"{name}.csv", frame)
    return result


def main(call: Invocation) -> None:
    from riskrun.evaluation.files.losses import LossFile
    from riskrun.reports.report import Paragraph, Report
    from riskrun.reports.tables import TextTable

    file = LossFile(**{name: call.keys.pop(name) for name in LossFile.keys() if name in call.keys})
    with call.output_folder() as path:
        result = complexity(file.read(), output_dir=path, **call.keys)
    frames = [frame for frame in (result.measures, result.bounds, result.risks) if len(frame)]
    closing = [Paragraph(result.statement), Paragraph(f"Results: {path}", wrap=False)]
    Report([*map(TextTable.from_frame, frames), *closing]).show()


COMMAND = Command(__doc__, main, {"keys": [LossFileKeys, RiskList, ComplexityKeys, Output]})
