# Your own dataset, named by dataset._target_. Setting that key is enough.
kind: custom
