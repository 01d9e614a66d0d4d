"""Tables: from a file or a frame to a model's inputs and targets.

Reading finds the cells. ``reader`` is the entry point, and records its decisions in a ``dialect``:

    ``unpacking``      bytes out of archives, and as text, within the size limits
    ``delimited``      CSV and its relatives, most of whose ``rows`` pandas parses
    ``quoting``        what the quotation marks in such a file mean
    ``json_files``     JSON and JSON Lines
    ``formats``        workbooks, Parquet, ARFF, and frames in memory
    ``layout``         which rows are titles, the ``header``, data, or a footer

The result is a ``table`` of ``cells``, which are interpreted only when they are asked for, as
``numbers``, ``dates`` or ``labels``. ``markers`` finds numbers that stand for missing values, and
``letter_case`` the labels whose case has a meaning.

Training starts in ``source``. It reads the columns that have ``roles``, such as the target, chooses
and checks the ``inputs``, and fits an ``encoder`` to them. The run's ``preprocessor`` applies that
encoder to new rows.
"""
