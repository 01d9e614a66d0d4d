# cross_entropy for classes, squared for values.
kind: auto
