# TRANSITION
_figures = None
