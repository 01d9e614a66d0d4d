"""Choosing the boldest rule whose risk is certified to be within a limit."""
