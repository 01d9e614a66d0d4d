kind: hrm
a: 0.3
b: 0.4
