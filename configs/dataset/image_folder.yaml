# @package _global_
defaults:
  - override /model: zoo

dataset:
  kind: image_folder

unless_given:
  epochs: 10
  batch_size: 32
  chunk_size: 64
  lr: 0.01
