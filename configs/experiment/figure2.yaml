# @package _global_
# Figure 2: riskrun train -m experiment=figure2
# The paper names no batch size and no VGG variant, so those are assumptions.
defaults:
  - override /dataset: cifar10

epochs: 150
batch_size: 5000
chunk_size: 500
estimator: batch
lr: 0.005
schedule: constant
select: null
risks: [mean, cvar_0.05, cvar_0.7, hrm_0.3_0.4]

hydra:
  sweeper:
    params:
      objective: mean,cvar_0.05,cvar_0.7,hrm_0.3_0.4
      seed: 0,1,2,3,4
