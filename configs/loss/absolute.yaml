kind: absolute
