dataset:
  kind: image_folder
  seed: 0
  train_size: null
  test_size: null
  val_fraction: 0.0
  label_noise: 0.0
  imbalance: 1.0
  test_fraction: 0.2
  rules: 2
  group: null
  root: inputs/images_in_test
  crop: false
  flip: false
  image_size: 8
  memory_gb: 2.0
model:
  kind: linear
objective:
  kind: mean
loss:
  kind: auto
risks:
- mean
- cvar_0.2
device: cpu
precision: fp32
chunk_size: 64
seed: 0
init: null
epochs: 6
batch_size: 32
lr: 0.01
noise: 1.0
optimizer: sgd
tolerance: 1.0e-06
momentum: 0.9
weight_decay: 0.0
max_step: null
schedule: constant
beta: null
estimator: batch
select: null
delta: 0.05
loss_bound: null
clip: false
method: band
tail: 0.05
compile: false
tensorboard: false
plots: false
