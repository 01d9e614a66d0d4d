"""From a loss table to intervals, comparisons, groups and the tail."""
