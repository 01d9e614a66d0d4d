kind: cvar
alpha: 0.05
