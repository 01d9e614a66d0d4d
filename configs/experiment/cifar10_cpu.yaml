# @package _global_
# cifar10_fast, at a size for two cores.
defaults:
  - cifar10_fast

epochs: 9
batch_size: 250
chunk_size: 250

only_for:
  fastnet: {model.width: 0.5}
  resnet: {model.width: 0.5}
