kind: extremile
order: 2
