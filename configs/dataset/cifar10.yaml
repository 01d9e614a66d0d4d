# @package _global_
defaults:
  - override /model: vgg16

dataset:
  kind: cifar10

unless_given:
  epochs: 30
  batch_size: 250
  chunk_size: 500
  lr: 0.02
