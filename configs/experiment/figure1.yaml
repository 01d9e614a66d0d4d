# @package _global_
# Figure 1: riskrun train -m experiment=figure1
defaults:
  - override /dataset: blobs

epochs: 20000
lr: 0.003
schedule: constant
estimator: batch
select: null
risks: [mean, cvar_0.05, max]

hydra:
  sweeper:
    params:
      objective: mean,cvar_0.05
