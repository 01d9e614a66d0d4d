"""Apply a trained run to new rows or images.

usage: riskrun predict DIR input=PATH [key=value ...]

Apply a trained run, with its saved preprocessing, and write predictions.csv.

examples:
  riskrun predict run input=new_houses.csv
  riskrun predict run input=photos output_dir=labelled
"""

# TRANSITION
from riskrun.cli.usage import legacy
from riskrun.commands import Command
from riskrun.keys.data import ReadKeys
from riskrun.keys.prediction import PredictKeys
from riskrun.options import Hardware, Output

COMMAND = Command(
    __doc__,
    legacy,
    {"keys": [PredictKeys, Hardware, Output], "with a table": [ReadKeys]},
    takes_folders=True,
)
