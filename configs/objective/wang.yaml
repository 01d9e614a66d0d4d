kind: wang
aversion: 0.5
