# TRANSITION
# ruff: noqa
from riskrun.analysis.sweep import SweepAnalysis
from riskrun.reports.sweep import _tables


def Study(runs):
    return SweepAnalysis(runs, None, [])


def risk_tables(study):
    return _tables(study, [])
