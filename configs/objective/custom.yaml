# Chosen for you when you set objective._target_.
kind: custom
