"""The usage of the commands that compare models."""

from riskrun.cli.usage.command import Command, declared
from riskrun.keys.assessment import (
    AssessedImages,
    AssessSettings,
    Choice,
    ComplexitySettings,
    ExampleKeys,
    LineupKeys,
    LossFileKeys,
    OtherLoss,
    PredictionKeys,
    TextKeys,
    Tuning,
)
from riskrun.keys.common import Hardware, Output, RiskList
from riskrun.keys.control import NewData

ASSESS = Command(
    "compare models under every risk, with confidence intervals",
    """\
usage: riskrun assess (predictions=FILES | losses=FILES | scores=FILES | DIR ...) [key=value ...]
       riskrun assess dataset=... models=[...] [key=value ...]

Every risk of every model with an interval, and the best model or a shortlist. Lower is better.

examples:
  riskrun assess predictions=DIR loss=zero_one 'risks=[mean]'
  riskrun assess run predictions=lightgbm.csv
  riskrun assess run data=october.csv
  riskrun assess losses=losses.csv loss_bound=1
  riskrun assess losses=long.csv model=model id=example value=loss
  riskrun assess scores=judge.jsonl score_max=10
  riskrun assess sweep loss=brier 'risks=[mean,cvar_0.1]' 'tune=[lr]'
  riskrun assess dataset=imagenet_val dataset.root=DIR 'models=[resnet18,timm/resnet50.a1_in1k]'
  riskrun assess dataset=table dataset.path=texts.csv dataset.text=text models=my/folder""",
    {
        "keys": declared(RiskList, AssessSettings, OtherLoss, Output),
        "to compare two periods": declared(NewData),
        "with any file": declared(ExampleKeys),
        "with predictions": declared(PredictionKeys),
        "with losses or scores": declared(LossFileKeys),
        "with runs or sweeps": declared(Choice),
        "with pretrained models": declared(LineupKeys, AssessedImages),
        "with language models": declared(TextKeys),
        "with runs or pretrained models": declared(Hardware),
    },
    takes_folders=True,
)

REPORT = Command(
    "write summary.csv and report.html for runs and sweeps",
    """\
usage: riskrun report DIR ... [key=value ...]

Write report.html, summary.csv, and each table and plot for a paper. A report on one folder goes
into it.

examples:
  riskrun report sweep 'tune=[lr]'
  riskrun report sweep 'risks=[accuracy,mean,cvar_0.1]'
  riskrun report run_a run_b output_dir=comparison""",
    {"keys": declared(Tuning, RiskList, Output)},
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
