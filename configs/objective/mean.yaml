kind: mean
