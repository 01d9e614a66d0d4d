# @package _global_
# Fine-tuning a pretrained network, on images or text. These are also the defaults of model=zoo.
defaults:
  - override /model: zoo

optimizer: adamw
lr: auto
fit_head: auto
head_lr: 0.003
warmup: 0.1
schedule: cosine
epochs: 5
batch_size: 32
weight_decay: 0.01
noise: 0.0
max_step: null
estimator: auto
