"""Frozen networks whose features a head is fitted on, with a file for each origin."""
