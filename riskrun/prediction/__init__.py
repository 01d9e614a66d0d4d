"""Trained models in use: loading a run, and predicting with it."""
