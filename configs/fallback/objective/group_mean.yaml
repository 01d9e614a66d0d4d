kind: group_mean
