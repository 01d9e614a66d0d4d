"""Evaluation tools' logs: a small reader for each tool, and what all logs share."""
