# @package _global_
defaults:
  - override /model: logistic

dataset:
  kind: blobs

unless_given:
  epochs: 1000
  batch_size: full
  lr: 0.1
