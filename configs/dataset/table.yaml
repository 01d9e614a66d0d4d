# @package _global_
defaults:
  - override /model: linear

dataset:
  kind: table

epochs: auto
batch_size: 256
estimator: memory
lr: 0.05
max_step: 0.5
