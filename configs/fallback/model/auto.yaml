# Keys: folds, seconds.
kind: auto
