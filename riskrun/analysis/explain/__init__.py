"""Where a model fails: slices are searched for on some rows, and confirmed on others.

``explanation`` is the entry point, and ``rows`` holds the two sets of rows. ``explanation`` calls
``search`` for ``slices``, and ``queries`` to write them for pandas. ``foresight`` and
``importance`` give the other two findings.
"""
