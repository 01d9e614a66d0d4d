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

# TRANSITION
from riskrun.cli.usage import legacy
from riskrun.commands import Command
from riskrun.keys.assessment import LossFileKeys, PredictionKeys
from riskrun.keys.control import NewData
from riskrun.keys.explaining import ExplainKeys
from riskrun.options import Hardware, Output, WhichModel

COMMAND = Command(
    __doc__,
    legacy,
    {
        "keys": [ExplainKeys, Output],
        "with a run": [NewData, WhichModel, Hardware],
        "with predictions, or a table as data": [PredictionKeys],
        "with losses or scores": [LossFileKeys],
    },
    takes_folders=True,
)
