kind: power
exponent: 0.5
