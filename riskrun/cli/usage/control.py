"""The usage of ``control``."""

from riskrun.cli.usage.command import Command, declared
from riskrun.keys.assessment import PredictionKeys
from riskrun.keys.common import Hardware, Output, WhichModel
from riskrun.keys.control import ControlKeys, NewData

CONTROL = Command(
    "keep a risk under a limit, by certified intervals, sets or abstention",
    """\
usage: riskrun control (RUN | predictions=FILE) rule=RULE limit=LIMIT [key=value ...]

Find the boldest rule for which, with probability 1 - delta, a risk of a loss is within the limit.
The result is a run, and riskrun predict applies its rule. If none is certified, the exit code is 1.

examples:
  riskrun control run rule=interval limit=0.1
  riskrun control run rule=set limit=0.05 each=class
  riskrun control run rule=abstain limit=0.05 'each=[sex,race]'
  riskrun control run rule=abstain loss=brier risk=cvar_0.2 limit=0.3
  riskrun control run rule=threshold loss=false_negative limit=0.1
  riskrun control predictions=scores.csv rule=abstain limit=0.05""",
    {
        "keys": declared(ControlKeys, Output),
        "with a run": declared(NewData, WhichModel, Hardware),
        "with predictions, or a table as data": declared(PredictionKeys),
    },
    takes_folders=True,
)
