# Key: quantile.
kind: pinball
