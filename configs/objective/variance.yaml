kind: variance
