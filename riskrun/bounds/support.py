# SHIM
# ruff: noqa
from riskrun.bounds.approximate import (
    MIN_EXAMPLES as MIN_CARRIERS,
    MIN_CLUSTERS,
    effective_sample_size as carriers,
    effective_clusters as carrying_clusters,
)
