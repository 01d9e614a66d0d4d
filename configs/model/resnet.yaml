# Keys: depth, width.
kind: resnet
