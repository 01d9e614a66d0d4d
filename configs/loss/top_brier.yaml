kind: top_brier
