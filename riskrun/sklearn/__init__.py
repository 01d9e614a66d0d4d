"""riskrun for scikit-learn's pipelines and searches."""

from riskrun.sklearn.estimators import RiskClassifier, RiskRegressor
from riskrun.sklearn.scoring import RiskScorer

__all__ = ["RiskClassifier", "RiskRegressor", "RiskScorer"]
