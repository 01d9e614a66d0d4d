# Key: exponent.
kind: power
