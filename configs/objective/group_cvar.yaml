kind: group_cvar
alpha: 0.05
