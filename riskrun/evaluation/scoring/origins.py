"""Weights files that riskrun itself trained, and the images that they have therefore seen."""

from dataclasses import dataclass

import numpy as np

from riskrun.data.images.decoding import ImageRef, hash_files
from riskrun.errors import InputError, listing
from riskrun.models.zoo import Zoo
from riskrun.progress import log
from riskrun.runs.lineage import candidates_on
from riskrun.runs.run import Run, SeenExamples


def _seen_by(run: Run, refs: list[ImageRef], hashes: np.ndarray) -> np.ndarray | None:
    """Which of the images the run was fitted or selected on. None if that cannot be told."""
    if (fitted := SeenExamples.read(run)) is not None and run.config()["dataset"].get(
        "kind"
    ) != "cifar10":
        return np.isin(hashes, fitted.examples)
    if run.status() != "done" or run.config().get("init"):
        return None
    # Without hashes of files, only the very images of the run can be told apart, by their names.
    splits, names = run.splits(), np.array([ref.name for ref in refs])
    if not np.isin(
        names, np.concatenate([split.ids.astype(str) for split in splits.values()])
    ).all():
        return None
    return ~np.isin(names, splits["test"].ids) if "test" in splits else np.ones(len(refs), bool)


@dataclass
class Origins:
    """The run that each model's weights file lies in, for those that lie in one."""

    runs: dict[str, Run]

    @classmethod
    def of(cls, members: list[Zoo], classes: list[str]) -> "Origins":
        folders = {z.name: Run(z.weights.resolve().parent) for z in members if z.weights}
        runs = {name: run for name, run in folders.items() if run.exists() and run.has_dataset()}
        for run in runs.values():
            own = run.dataset().preprocessor.task.classes or []
            if own != classes and len(own) == len(classes) and set(own) & set(classes):
                raise InputError(
                    f"{run.path} was trained on the classes {listing(own)}, and these folders are "
                    f"{listing(classes)}. Give them the same names."
                )
        return cls(runs)

    def candidates(self) -> int:
        return candidates_on("test", self.runs.values())

    def depth(self, zoo: Zoo, found: list[float] | None) -> list[float] | None:
        """How a model's deep images are scaled: as in its training, or else as ``found``."""
        trained = self.runs[zoo.name].dataset().preprocessor if zoo.name in self.runs else None
        if trained is None or trained.images is None:
            return found
        return trained.images.depth or (found if trained.saved.get("rules", 1) >= 2 else None)

    def unseen(self, refs: list[ImageRef], rows: np.ndarray) -> tuple[np.ndarray, str | None]:
        """Those of ``rows`` that no run has used, and why they cannot be certified, if so."""
        if not self.runs:
            return rows, None
        refs = [refs[row] for row in rows]
        hashes, seen, uncertified_reason = hash_files(refs), np.zeros(len(rows), bool), None
        for run in self.runs.values():
            if (own := _seen_by(run, refs, hashes)) is None:
                uncertified_reason = f"{run.path} may have been fitted to these images"
            else:
                seen |= own
        count = f"{seen.sum():,} of {len(rows):,} images were used to train these weights"
        if seen.all():
            log.warning("%s, so their risks say little about new data.", count)
            return rows, count
        if seen.any():
            log.warning("%s, so only the other %s are assessed.", count, f"{(~seen).sum():,}")
        return rows[~seen], uncertified_reason
