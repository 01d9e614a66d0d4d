"""Runs, sweeps and searches: checking, starting and continuing them, and recording how they end."""
