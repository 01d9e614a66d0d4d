dataset:
  kind: table
  seed: 0
  train_size: null
  test_size: null
  val_fraction: 0.3
  label_noise: 0.0
  imbalance: 1.0
  test_fraction: 0.2
  rules: 2
  group: null
  decimal: auto
  header: auto
  sheet: null
  delimiter: null
  encoding: null
  skip: null
  footer: null
  missing: null
  keep: null
  dates: null
  day_first: null
  path: inputs/table.csv
  target: grade
  task: auto
  test_path: null
  columns: null
  drop:
  - price
  categorical: null
  numeric: null
  weight: null
  time: null
  cluster: null
model:
  kind: calibrated
  base:
    kind: mlp
    hidden:
    - 6
    dropout: 0.0
objective:
  kind: cvar
  alpha: 0.7
loss:
  kind: auto
risks:
- mean
- cvar_0.2
device: auto
precision: fp32
chunk_size: 4096
seed: 0
init: base
epochs: auto
batch_size: 256
lr: 0.05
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
