kind: chi_square
radius: 1.0
