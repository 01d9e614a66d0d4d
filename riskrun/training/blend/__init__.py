"""Fitting ``model=auto``, a stacked ensemble whose weights minimise the objective out of fold.

``solver.py`` fits one member in each epoch, from those that ``catalog.py`` chooses for the table.
``member.py`` says what a member is, and ``trees.py``, ``linear.py``, ``networks.py`` and
``kernel.py`` have the kinds. After each member, ``weights.py`` blends all the members so far.
"""
