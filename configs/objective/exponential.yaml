kind: exponential
aversion: 2
