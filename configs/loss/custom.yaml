# Your own loss, named by loss._target_. Setting that key is enough.
kind: custom
