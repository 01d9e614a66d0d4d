"""Searching ranges of settings on the val split, before a sweep runs the chosen ones."""
