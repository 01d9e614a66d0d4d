# Keys, for classes: label_smoothing, logit_adjustment, focal.
kind: cross_entropy
