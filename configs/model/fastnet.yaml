# Keys: width, mirror.
kind: fastnet
