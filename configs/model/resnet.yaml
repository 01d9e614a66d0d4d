# Keys: depth, width, mirror.
kind: resnet
