"""The logs of evaluation tools.

Each tool has a module with its name as ``TOOL``, and ``recognise(path, keys)``, which returns a
``LogFile`` for one of its logs and None for any other file. ``log`` has the types that they share.
``selection`` lists the tools and chooses the metric to assess. ``identity`` makes models of logs.
"""
