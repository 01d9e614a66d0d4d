"""TRANSITION: use Run.load_weights(), Run.rule() and Run.model()."""

from riskrun.runs.run import Run

load_stages, load_rule, load_model = Run.load_weights, Run.rule, Run.model
