kind: entropic
aversion: 1
