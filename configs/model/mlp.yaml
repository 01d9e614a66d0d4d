# Keys: hidden, dropout.
kind: mlp
