kind: value_at_risk
alpha: 0.05
