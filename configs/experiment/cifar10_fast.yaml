# @package _global_
# A quick, accurate network for CIFAR-10, after Keller Jordan's cifar10-airbench. It is sized for a
# GPU; model.width and epochs scale it.
defaults:
  - override /dataset: cifar10
  - override /model: fastnet

dataset:
  crop: 2
  flip: true

epochs: 16
batch_size: 500
chunk_size: 500
optimizer: muon
schedule: linear
noise: 0.0
# An untrained network learns nothing under a tail risk, so training starts under the mean.
ramp: 0.7
# The rate falls to 0, so the last epoch is kept, and the earlier ones only draw the curves.
select: null
eval_size: 2000

# Another model or optimizer does without these.
only_for:
  fastnet: {model.mirror: true}
  resnet: {model.mirror: true}
  muon:
    lr: 0.12
    muon_momentum: 0.6
    head_lr: 0.01
    bias_lr: 2.0
    momentum: 0.85
    weight_decay: 0.008
