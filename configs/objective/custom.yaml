# Your own objective, named by objective._target_. Setting that key is enough.
kind: custom
