"""Watching a risk on labelled rows as they come.

``reading`` turns one call's data into losses, ``ledger`` says which rows have been counted before,
and ``watch`` bets on the others. ``inputs`` says which inputs have moved, and needs no labels.
"""
