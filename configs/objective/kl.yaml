kind: kl
radius: 0.1
