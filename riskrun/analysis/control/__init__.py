"""Risk control: the least conservative threshold at which a rule is certified to keep a limit.

The rules themselves are in ``models/rules.py``. Here, ``constraint`` says what is to be guaranteed
and measures it on labelled rows, ``search`` finds the threshold, and ``certify`` combines those
steps. ``check`` tests a saved rule on new rows, and ``external`` applies a rule to another
library's predictions.
"""
