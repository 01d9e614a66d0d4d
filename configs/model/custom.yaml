# Your own model, named by model._target_. Setting that key is enough.
kind: custom
