kind: trimmed
alpha: 0.05
