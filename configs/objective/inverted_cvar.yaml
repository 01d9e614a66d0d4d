kind: inverted_cvar
alpha: 0.05
