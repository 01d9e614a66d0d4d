kind: hinge
