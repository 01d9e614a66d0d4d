kind: doro
alpha: 0.05
epsilon: 0.01
