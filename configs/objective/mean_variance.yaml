kind: mean_variance
aversion: 0.5
