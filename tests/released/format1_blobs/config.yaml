dataset:
  kind: blobs
  seed: 0
  train_size: 40
  test_size: 20
  val_fraction: 0.0
  label_noise: 0.0
  imbalance: 1.0
model:
  kind: mlp
  hidden:
  - 4
  dropout: 0.1
objective:
  kind: cvar
  alpha: 0.2
loss:
  kind: brier
risks:
- mean
device: cpu
precision: fp32
chunk_size: 4096
seed: 0
epochs: 3
batch_size: 10
lr: 0.02
noise: 1.0
optimizer: adamw
momentum: 0.9
weight_decay: 0.0
max_step: null
schedule: constant
beta: null
estimator: memory
select: mean
delta: 0.05
loss_bound: null
clip: false
method: band
tail: 0.05
compile: false
tensorboard: false
plots: false
