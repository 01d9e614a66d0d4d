# Keys: tilt, leaves, leaf_rows, rounds.
kind: trees
