"""Reading evaluation files: losses, scores, predictions, and the logs of evaluation tools.

Every file takes the same path:

1. ``finding`` lists the files, names a model after each, and reads each as a table. ``logs`` does
   so for the logs of lm-evaluation-harness, Inspect and lighteval.
2. ``loss_columns`` or ``prediction_columns`` decides the role of each column: by the user's keys,
   and otherwise by the usual names in ``column_names``.
3. ``long_frame`` holds the rows of every layout in one form, brings each model's into one order of
   the examples, and checks that paired rows are the same examples.
4. ``losses`` and ``predictions`` are the entry points. They drive the steps above, and return a
   ``LossTable`` or a ``PredictionSet``.
"""
