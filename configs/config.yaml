# `riskrun train`. `declared` is every key, from riskrun/training/settings.py. Those that no file and
# no override sets, the objective and the loss among them, get their values from
# riskrun/runs/defaults.py. A dataset's file lists its own defaults under `unless_given`.
defaults:
  - declared
  - _self_
  - model: linear
  - objective: null
  - loss: null
  - dataset: blobs
  - experiment: null
