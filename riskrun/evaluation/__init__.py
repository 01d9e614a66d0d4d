"""A table of losses in; risks with intervals, comparisons and the tail's members out."""
