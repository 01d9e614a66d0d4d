"""Complexity measures and generalisation bounds of a loss table.

usage: riskrun complexity losses=FILE [key=value ...]

Rademacher and permutation complexity, covering numbers, and the bounds that follow from them.

examples:
  riskrun complexity losses=losses.csv loss_bound=1 width=0.05
  riskrun complexity losses=errors.csv loss_bound=1 vc_dimension=3
"""

# TRANSITION
from riskrun.cli.usage import legacy
from riskrun.commands import Command
from riskrun.keys.assessment import (
    ComplexitySettings,
    LossFileKeys,
)
from riskrun.options import Output, RiskList

COMMAND = Command(__doc__, legacy, {"keys": [LossFileKeys, RiskList, ComplexitySettings, Output]})
