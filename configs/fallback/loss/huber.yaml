# Key: delta.
kind: huber
