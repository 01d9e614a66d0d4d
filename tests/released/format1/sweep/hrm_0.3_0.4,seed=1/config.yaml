dataset:
  kind: table
  seed: 0
  train_size: null
  test_size: null
  val_fraction: 0.0
  label_noise: 0.0
  imbalance: 1.0
  path: inputs/table.csv
  target: grade
  task: auto
  test_fraction: 0.2
  test_path: null
  columns: null
  drop:
  - price
  categorical:
  - version
  weight: null
  group: null
  decimal: auto
model:
  kind: linear
objective:
  kind: hrm
  a: 0.3
  b: 0.4
loss:
  kind: brier
risks:
- mean
- cvar_0.2
- hrm_0.3_0.4
device: cpu
precision: fp32
chunk_size: 4096
seed: 1
epochs: 4
batch_size: 16
lr: 0.05
noise: 0.0
optimizer: momentum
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
