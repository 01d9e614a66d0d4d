dataset:
  kind: predictions
model:
  kind: controlled
  rule: interval
  risk: mean
  loss: miss
  limit: 0.2
  delta: 0.05
  clip: false
  base:
    kind: predictions
objective:
  kind: mean
loss:
  kind: squared
risks:
- mean
- cvar_0.05
- cvar_0.7
- cvar_0.95
- inverted_cvar_0.05
- trimmed_0.05
- value_at_risk_0.05
- max
- hrm_0.3_0.4
- hrm_0.2_0.8
- extremile_2
- exponential_2
- power_0.5
- wang_0.5
- cpt_0.61
- entropic_1
- variance
- mean_variance_0.5
device: auto
precision: fp32
chunk_size: 4096
seed: 0
init: null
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
schedule: cosine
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
plots: true
