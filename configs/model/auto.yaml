# Keys: folds, seconds, members.
kind: auto
