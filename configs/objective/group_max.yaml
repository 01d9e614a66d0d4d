kind: group_max
