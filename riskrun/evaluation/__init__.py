"""A model or a file in; ``Predictions`` and a ``LossTable`` out.

Start with :mod:`.evaluate`, :mod:`.predictions` and :mod:`.loss_table`. A loss table is built from
runs in :mod:`.run_losses`, from pretrained models in :mod:`.pretrained`, and from anything else in
:mod:`.sources`, which reads files through :mod:`.files` and :mod:`.checks`.
"""
