"""Leaving the rows that a model has seen out of ``data=``, so that its figures are about new rows.

Where the file just repeats some of the run's rows, the others are as good as any new rows. Where
it has copies of them, as oversampling or a join leaves them, the others are no longer a random
sample, so they get no certificate.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from riskrun.data.copies import OVERSAMPLED
from riskrun.data.examples import Examples
from riskrun.data.inputs import TensorInputs
from riskrun.data.near_copies import is_oversampled
from riskrun.data.overlap import copies_in_new_rows, loses_a_class
from riskrun.errors import InputError
from riskrun.evaluation.keys import PredictionKeys, SeenKeys
from riskrun.evaluation.new_data import may_infer, read_new_data
from riskrun.progress import log, silenced
from riskrun.runs.lineage import SEEN, doubt_of_test_rows, overlap, seen_by_model, seen_rows
from riskrun.runs.run import Run


class _Found(NamedTuple):
    """What one run has seen of the new rows."""

    #: Their ids. None if leaving out rows cannot put it right.
    ids: np.ndarray | None
    #: Why the rows certify nothing as they are, and why the others would not either.
    reason: str | None = None
    lasting_reason: str | None = None


class SeenRows:
    """The rows of ``data=`` that any of some runs has seen, so that all are judged on the others.

    ``keys`` is None for ``control``. It cannot keep such rows, and refuses any that remain.
    """

    def __init__(self, keys: SeenKeys | None = None) -> None:
        self._keys, self._found = keys, dict[Run, _Found]()
        #: A sentence on the rows that were left out, if any were.
        self.notes: list[str] = []

    @classmethod
    def of(
        cls, runs: Collection[Run], data: Any, columns: PredictionKeys, keys: SeenKeys
    ) -> "SeenRows":
        """Search for all the ``runs`` now. One alone is searched when its rows are read anyway."""
        seen = cls(keys)
        for run in filter(Run.has_model, runs) if len(runs) > 1 else ():
            with silenced():
                examples = read_new_data(run, data, columns, torch.float32, weighted=False)
            seen._found[run] = _search(examples, run, columns)
        return seen

    def leave_out(
        self, examples: Examples, run: Run, columns: PredictionKeys
    ) -> tuple[Examples, str | None]:
        """The examples to judge ``run`` on, and why those certify nothing, if they do not."""
        if run not in self._found:
            self._found[run] = _search(examples, run, columns)
        own = self._found[run]
        if self._keys is not None and self._keys.keep_seen:
            return examples, own.reason
        is_seen = np.zeros(len(examples), bool)
        for found in self._found.values():
            if found.ids is None:
                return examples, self._refuse(f"{found.reason}, which leaving out rows cannot mend")
            is_seen |= np.isin(examples.ids, found.ids)
        if not is_seen.any():
            return examples, own.reason
        how = f"were used to fit or select {'a' if len(self._found) > 1 else 'the'} model"
        if any(found.lasting_reason for found in self._found.values()):
            how += ", or are copies of such rows"
        if is_seen.all():
            return examples, self._refuse(f"all {len(examples):,} rows of data= {how}")
        if not self.notes:
            self.notes.append(
                f"{is_seen.sum():,} of the {len(examples):,} rows of data= {how}, so they are left "
                f"out.{' keep_seen=true keeps them.' if self._keys else ''}"
            )
            log.warning("%s", self.notes[0])
        examples = examples.take(np.flatnonzero(~is_seen))
        return examples, own.lasting_reason or doubt_of_test_rows(examples, run)

    def _refuse(self, reason: str) -> str:
        if self._keys is None:
            return reason
        raise InputError(
            f"{reason[0].upper()}{reason[1:]}. Their losses would say little about new data. Give "
            "other rows, or set keep_seen=true to use these as they are, without intervals."
        )


def _search(examples: Examples, run: Run, columns: PredictionKeys) -> _Found:
    seen = seen_by_model(run)
    reason = overlap("new", examples, seen, SEEN)
    infers = may_infer(run, columns) and not examples.dependent
    is_table, used = isinstance(examples.inputs, TensorInputs), None
    if is_table and (infers or reason):
        with suppress(InputError):  # the run's own data may be gone
            used = run.examples("train")
    ids, lasting = examples.ids[:0], reason if seen is None else None
    if reason and seen is not None:
        # These keys drop or relabel training rows, which would then pass for a sample of new ones.
        keys = run.dataset_keys
        is_altered = keys.get("label_noise") or keys.get("imbalance", 1) != 1
        if is_altered or (is_seen := seen_rows(examples, seen, used)) is None:
            return _Found(None, reason)
        ids, examples = examples.ids[is_seen], examples.take(np.flatnonzero(~is_seen))
    if not (is_table and infers and len(examples)):
        return _Found(ids, reason, lasting)
    if leak := copies_in_new_rows(examples, used):
        # If most rows are copies, the others may well be copies that were missed.
        is_mended = leak.copies.mean() <= 0.5 and not loses_a_class(examples, leak.copies)
        ids = np.concatenate([ids, examples.ids[leak.copies]])
        return _Found(ids if is_mended else None, reason or leak.reason, leak.reason)
    if is_oversampled(examples):
        return _Found(None, reason or OVERSAMPLED)
    return _Found(ids, reason, lasting)
