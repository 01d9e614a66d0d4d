# Keys: name, weights, pretrained.
kind: zoo
