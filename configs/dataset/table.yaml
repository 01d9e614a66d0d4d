# @package _global_
defaults:
  - override /model: linear

dataset:
  kind: table

unless_given:
  epochs: auto
  batch_size: 256
  estimator: memory
  lr: 0.05
  max_step: 0.5
  # Noise of a fixed size swamps the gradient on a table that can be fitted closely.
  noise: 0.0
