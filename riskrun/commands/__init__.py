"""The commands. Each is also a Python function."""
