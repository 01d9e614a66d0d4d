# @package _global_
# Figure 2 for two cores.
defaults:
  - figure2

dataset:
  train_size: 10000
  test_size: 2000
model:
  width: 0.125
epochs: 12
batch_size: 100
lr: 0.02

hydra:
  sweeper:
    params:
      seed: 0,1
