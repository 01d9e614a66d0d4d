"""Where a model fails: slices are searched for on some rows, and confirmed on others.

``explanation`` runs the whole, on the two sets of ``rows``. It calls ``search`` for ``slices``, and
``queries`` to write them for pandas. ``foresight`` and ``importance`` give the other two findings.
"""
