"""Continue an interrupted run or sweep.

usage: riskrun resume DIR [key=value ...]

Continue a run, or a sweep's unfinished and unstarted jobs, from the saved configuration.

examples:
  riskrun resume sweep
  riskrun resume run epochs=200
  riskrun resume run dataset.root=/new/place device=cpu
"""

# TRANSITION
from riskrun.cli.usage import legacy
from riskrun.commands import Command, load_command

COMMAND = Command(
    __doc__,
    legacy,
    {"keys that may change": [key for key in load_command("train").keys.values() if key.resumable]},
    """\
also:
  epochs                 extends a constant schedule
  chunk_size             for a model without batch norm
  hydra/launcher         for a sweep: basic, joblib, submitit_local, submitit_slurm""",
    takes_folders=True,
    composes_runs=True,
)
