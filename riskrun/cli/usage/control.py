"""Keep a risk under a limit, by certified intervals, sets or abstention.

usage: riskrun control (RUN | predictions=FILE) rule=RULE limit=LIMIT [key=value ...]

Find the boldest rule for which, with probability 1 - delta, a risk of a loss is within the limit.
The result is a run, and riskrun predict applies its rule. If none is certified, the exit code is 1.

examples:
  riskrun control run rule=interval limit=0.1
  riskrun control run rule=set limit=0.05 each=class
  riskrun control run rule=abstain limit=0.05 'each=[sex,race]'
  riskrun control run rule=abstain loss=brier risk=cvar_0.2 limit=0.3
  riskrun control run rule=threshold loss=false_negative limit=0.1
  riskrun control predictions=scores.csv rule=abstain limit=0.05
"""

# TRANSITION
from riskrun.cli.usage import legacy
from riskrun.commands import Command
from riskrun.keys.assessment import PredictionKeys
from riskrun.keys.control import ControlKeys, NewData
from riskrun.options import Hardware, Output, WhichModel

COMMAND = Command(
    __doc__,
    legacy,
    {
        "keys": [ControlKeys, Output],
        "with a run": [NewData, WhichModel, Hardware],
        "with predictions, or a table as data": [PredictionKeys],
    },
    takes_folders=True,
)
