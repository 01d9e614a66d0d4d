# TRANSITION
# ruff: noqa
def plot_assessment(folder, focus, intervals):
    return intervals
