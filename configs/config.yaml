# The keys of `riskrun train`. A dataset's file overrides some of these values.
defaults:
  - _self_
  - model: linear
  - objective: mean
  - loss: auto
  - dataset: blobs
  - experiment: null

output_dir: null  # a new folder under outputs/
risks: null       # one or more of every family

# Short forms of objective.alpha, objective.a and objective.b.
alpha: null
a: null
b: null

seed: 0
epochs: 100       # or auto
batch_size: 256   # or full
chunk_size: 4096  # the most examples in memory at once
estimator: batch  # or memory
lr: 0.05
noise: 1.0
optimizer: sgd    # or momentum, adamw
momentum: 0.9
weight_decay: 0.0
max_step: null    # clips the gradient's norm to max_step / lr
schedule: cosine  # or constant, theory
beta: null        # for schedule=theory

select: null      # a risk's name
loss_bound: null
clip: false
delta: 0.05
method: band      # or dkw, theorem
tail: 0.05

device: auto
precision: fp32   # or tf32, bf16
compile: false
tensorboard: false
plots: true
