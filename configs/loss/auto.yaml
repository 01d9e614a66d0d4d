# cross_entropy for classes, squared for values.
# Keys, for classes: label_smoothing, logit_adjustment, focal.
kind: auto
