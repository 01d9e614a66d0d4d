# Chosen for you when you set loss._target_.
kind: custom
