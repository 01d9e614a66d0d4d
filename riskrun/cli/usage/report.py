"""Write summary.csv and report.html for runs and sweeps.

usage: riskrun report DIR ... [key=value ...]

Write report.html, summary.csv, and each table and plot for a paper. A report on one folder goes
into it.

examples:
  riskrun report sweep 'tune=[lr]'
  riskrun report sweep 'risks=[accuracy,mean,cvar_0.1]'
  riskrun report run_a run_b output_dir=comparison
"""

# TRANSITION
from riskrun.cli.usage import legacy
from riskrun.commands import Command
from riskrun.keys.assessment import (
    Tuning,
)
from riskrun.options import Output, RiskList

COMMAND = Command(__doc__, legacy, {"keys": [Tuning, RiskList, Output]}, takes_folders=True)
