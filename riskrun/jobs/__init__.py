"""Runs and sweeps: checking, starting, continuing, and recording how each ended."""
