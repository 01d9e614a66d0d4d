# @package _global_
defaults:
  - override /model: zoo

dataset:
  kind: imagenet_val

unless_given:
  epochs: 3
  batch_size: 64
  chunk_size: 64
  lr: 0.002
