# TRANSITION
# ruff: noqa
from riskrun.reports import assessment


def write_assessment_page(folder, focus, intervals):
    assessment.write_assessment_page(folder, focus.result, intervals, bool(intervals))
