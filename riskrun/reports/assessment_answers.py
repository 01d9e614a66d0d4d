# TRANSITION
# ruff: noqa
from riskrun.reports.assessment import AssessmentView, _answer_by_risk


class Focus(AssessmentView):
    by_risk = _answer_by_risk
