kind: zero_one
