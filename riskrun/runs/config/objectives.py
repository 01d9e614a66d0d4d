# SHIM
# ruff: noqa
from riskrun.runs.parts import make_risk
from riskrun.runs.parts import describe_risk
from riskrun.runs.parts import with_own_risks
from riskrun.runs.parts import own_risks_of
