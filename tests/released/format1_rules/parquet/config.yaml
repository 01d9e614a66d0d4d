dataset:
  kind: table
  seed: 0
  train_size: null
  test_size: null
  val_fraction: 0.0
  label_noise: 0.0
  imbalance: 1.0
  path: inputs/table.parquet
  target: price
  task: auto
  test_fraction: 0.2
  test_path: null
  columns: null
  drop: null
  categorical:
  - code
  - size
  weight: null
  group: null
  decimal: auto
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
chunk_size: 4096
seed: 0
epochs: 3
batch_size: 256
lr: 0.05
noise: 0.0
optimizer: sgd
momentum: 0.9
weight_decay: 0.0
max_step: 0.5
schedule: constant
beta: null
estimator: memory
select: null
delta: 0.05
loss_bound: null
clip: false
method: band
tail: 0.05
compile: false
tensorboard: false
plots: false
