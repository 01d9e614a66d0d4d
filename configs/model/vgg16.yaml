# Keys: width, norm, dropout.
kind: vgg16
