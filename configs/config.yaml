# `riskrun train`. `declared` is every key with its default, from riskrun/training/settings.py. A
# dataset's file overrides some of those values.
defaults:
  - declared
  - _self_
  - model: linear
  - objective: mean
  - loss: auto
  - dataset: blobs
  - experiment: null
