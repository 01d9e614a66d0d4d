dataset:
  kind: table
  seed: 0
  train_size: null
  test_size: null
  val_fraction: 0.0
  label_noise: 0.0
  imbalance: 1.0
  test_fraction: 0.2
  rules: 2
  group: shop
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
  kind: mlp
  hidden:
  - 6
  dropout: 0.0
objective:
  kind: group_max
loss:
  kind: auto
risks:
- mean
- cvar_0.2
device: cpu
precision: fp32
chunk_size: 4096
seed: 0
init: null
epochs: 6
batch_size: 32
lr: 0.05
noise: 0.0
optimizer: sgd
tolerance: 1.0e-06
momentum: 0.9
weight_decay: 0.0
max_step: 0.5
schedule: cosine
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
