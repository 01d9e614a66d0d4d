"""The usage of the commands that compare models."""

from riskrun.cli.usage.command import Command, declared
from riskrun.keys.assessment import (
    AssessedImages,
    AssessSettings,
    Choice,
    ComplexitySettings,
    LineupKeys,
    LossFileKeys,
    OtherLoss,
)
from riskrun.keys.common import Hardware, Output, RiskList

ASSESS = Command(
    "compare models under every risk, with confidence intervals",
    """\
usage: riskrun assess (losses=FILE | DIR ... | dataset=... models=[...]) [key=value ...]

Every risk of every model with an interval, and for each pair "better" or "cannot tell".

examples:
  riskrun assess losses=losses.csv loss_bound=1
  riskrun assess sweep loss=brier 'risks=[mean,cvar_0.1]'
  riskrun assess dataset=imagenet_val dataset.root=DIR 'models=[resnet18,timm/resnet50.a1_in1k]'""",
    {
        "keys": declared(RiskList, AssessSettings, Output),
        "with a file of losses": declared(LossFileKeys),
        "with runs or sweeps": declared(Choice),
        "with pretrained models": declared(AssessedImages, LineupKeys),
        "with runs or pretrained models": declared(OtherLoss, Hardware),
    },
    takes_folders=True,
)

REPORT = Command(
    "write summary.csv and report.html for runs and sweeps",
    """\
usage: riskrun report DIR ... [output_dir=DIR]

Write summary.csv, report.html, tables.md and tables.tex. A report on one folder goes into it.

examples:
  riskrun report sweep
  riskrun report run_a run_b output_dir=comparison""",
    {"keys": declared(Output)},
    takes_folders=True,
)

COMPLEXITY = Command(
    "complexity measures and generalisation bounds of a loss table",
    """\
usage: riskrun complexity losses=FILE [key=value ...]

Rademacher and permutation complexity, covering numbers, and the bounds that follow from them.

examples:
  riskrun complexity losses=losses.csv loss_bound=1 width=0.05
  riskrun complexity losses=errors.csv loss_bound=1 vc_dimension=3""",
    {"keys": declared(LossFileKeys, RiskList, ComplexitySettings, Output)},
)
