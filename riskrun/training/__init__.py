"""Fitting a model to minimise a risk of its per-example losses.

The :class:`~riskrun.training.trainer.Trainer` is the one loop. In each epoch it lets a solver work,
and then evaluates, selects, records and checkpoints. A solver is one way to fit:

- ``descent``: gradient steps, by the paper's Eq. (7). It takes the gradient of a batch's risk from
  ``gradient``, which takes each example's weight in it from ``estimators``. Then ``update`` moves
  the parameters, with ``optimizers`` (and ``muon``), ``schedules`` and ``averaging``. Those of a
  user's loss or risk are ``learnt``, and ``own`` calls a user's parts.
- ``exact``: a linear model's optimum, with a proof.
- ``boosting`` and ``blend``: ``model=trees`` and ``model=auto``.
- ``calibration``: a small map on a trained model's outputs.

They share ``settings`` (the keys), ``losses``, ``runner`` (a model on a device), ``devices``,
``metrics`` and ``minimise``. Before a fit, ``features`` computes any frozen features, with the help
of ``caches``. After it, ``diagnosis`` says whether the model is of any use.
"""
