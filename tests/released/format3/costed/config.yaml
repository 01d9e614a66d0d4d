dataset:
  kind: table
  seed: 0
  train_size: 50
  test_size: 20
  val_fraction: 0.3
  label_noise: 0.0
  imbalance: 1.0
  test_fraction: 0.2
  rules: 3
  folds: null
  fold: null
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
  target: sold
  task: auto
  split: null
  weight: null
  cluster: null
  cuts: auto
  path: inputs/table.csv
  test_path: null
  columns: null
  drop:
  - grade
  - price
  - note
  - day
  categorical: null
  numeric: null
  time: null
  text: null
  max_tokens: null
model:
  kind: calibrated
  costs:
  - - 0.0
    - 1.0
  - - 5.0
    - 0.0
  base:
    kind: linear
objective:
  kind: mean
loss:
  kind: auto
risks:
- mean
- cvar_0.2
device: auto
precision: fp32
chunk_size: 4096
seed: 0
init: sales
backbone: null
epochs: auto
batch_size: 256
lr: 0.05
head_lr: null
warmup: 0.0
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
patience: null
callback: null
delta: 0.05
loss_bound: null
clip: false
method: band
tail: 0.05
compile: false
tensorboard: false
plots: false
