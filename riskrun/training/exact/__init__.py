"""``optimizer=exact``: a linear model's risk minimised to a proved accuracy.

For a convex risk and a convex loss, training a linear model is a convex program. Each risk is
written in its dual form, as the largest value of q·ℓ − penalty(q) over the examples' weights q, and
is smoothed so that Newton's method applies (``smoothing.py``). The smoothing is reduced in stages,
and the weights q give a lower bound on the optimum, so the duality gap says when to stop
(``newton.py``). ``losses.py`` and ``program.py`` supply the derivatives, and ``solver.py`` connects
it all to the trainer. Everything is NumPy in float64, with the examples along the last axis.
"""
