# @package _global_
# Figure 1 in a tenth of the steps.
defaults:
  - figure1

epochs: 2000
lr: 0.1
schedule: cosine
