"""Compare models under every risk, with confidence intervals.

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
  riskrun assess dataset=table dataset.path=texts.csv dataset.text=text models=my/folder
"""

# TRANSITION
from riskrun.cli.usage import legacy
from riskrun.commands import Command
from riskrun.keys.assessment import (
    AssessedImages,
    AssessSettings,
    Choice,
    ExampleKeys,
    LineupKeys,
    LossFileKeys,
    OtherLoss,
    PredictionKeys,
    TextKeys,
)
from riskrun.keys.control import NewData
from riskrun.options import Hardware, Output, RiskList

COMMAND = Command(
    __doc__,
    legacy,
    {
        "keys": [RiskList, AssessSettings, OtherLoss, Output],
        "to compare two periods": [NewData],
        "with any file": [ExampleKeys],
        "with predictions": [PredictionKeys],
        "with losses or scores": [LossFileKeys],
        "with runs or sweeps": [Choice],
        "with pretrained models": [LineupKeys, AssessedImages],
        "with language models": [TextKeys],
        "with runs or pretrained models": [Hardware],
    },
    takes_folders=True,
)
