"""Runs, sweeps and searches: checking, starting and continuing them, and recording their ends."""
