# Chosen for you when you set dataset._target_.
kind: custom
