kind: cpt
exponent: 0.61
