"""Watching a risk on labelled rows as they come.

``reading`` turns one call's data into losses, ``ledger`` says which rows have been counted before,
``order`` whether they were sorted, and ``watch`` bets on them, singly or in ``blocks``. ``state``
joins those steps. ``inputs`` says which inputs have moved, and needs no labels.
"""
