# Chosen for you when you set model._target_.
kind: custom
