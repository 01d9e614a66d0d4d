"""Whether data is what a run, or a sweep, began with."""

from typing import Any

import numpy as np
from torch import nn

from riskrun.data.sources.own import items_digest
from riskrun.data.split import Data, digest, fingerprint
from riskrun.errors import InputError
from riskrun.models.backbones.frozen import backbone_in
from riskrun.models.pipeline import Pipeline
from riskrun.runs import RunFolder
from riskrun.training.checkpoint import Identity

_ADVICE = "Point dataset.path or dataset.root at the original"


def _labels(data: Data) -> str:
    """A hash of what sorts the examples without being an input or a target."""
    return digest(
        *(
            "" if labels is None else "\n".join(map(str, labels.tolist()))
            for split in data.splits.values()
            for labels in (split.groups, split.clusters, split.times)
        )
    )


def _with_items(found: str, data: Data) -> str:
    """The fingerprint covers only a Dataset's first items, so a hash of all follows a ``+``."""
    return f"{found}+{items}" if (items := items_digest(data)) else found


def labels_digest(data: Data) -> str:
    """A hash of what the fingerprint leaves out."""
    return _with_items(_labels(data), data)


def whole_digest(data: Data) -> str:
    return _with_items(digest(data.fingerprint(), _labels(data)), data)


def agrees(saved: str | None, current: str | None) -> bool:
    """Whether a saved hash fits, as far as it goes. Earlier releases saved less, or none."""
    return saved in (None, current, str(current).partition("+")[0])


def changed_data(what: str) -> InputError:
    return InputError(
        f"Cannot continue: the data is not what the {what} began with. {_ADVICE}, or start a new "
        f"{what}."
    )


def check_same_data(saved: Identity, current: Identity) -> None:
    if saved.data != current.data or not agrees(saved.labels, current.labels):
        raise changed_data("run")


def backbone_facts(model: nn.Module) -> dict[str, Any]:
    """What ``run.json`` says of a model's backbone, if it has one."""
    backbone = backbone_in(Pipeline.of(model).features)
    return {} if backbone is None else {"backbone": backbone.get_extra_state()}


def check_same_backbone(model: nn.Module, run: RunFolder) -> None:
    """A backbone may move between two sittings, but its weights must stay."""
    backbone, saved = backbone_in(Pipeline.of(model).features), run.record().get("backbone")
    if backbone is not None and saved:
        backbone.set_extra_state(saved)
    elif backbone is not None or saved:
        began = f"with backbone={saved['name']}" if saved else "without a backbone"
        raise InputError(f"Cannot resume: the run began {began}. Keep that, or start a new run.")


def _has_other_examples(run: RunFolder, data: Data) -> bool:
    return fingerprint(run.dataset().splits) != data.fingerprint()


def check_against_folder(data: Data, run: RunFolder, what: str) -> None:
    """The same from a run's files, for format 1, whose checkpoints and plans hold less."""
    if run.has_dataset() and _has_other_examples(run, data):
        raise changed_data(what)
    for name, saved in run.splits().items() if run.status() == "done" else ():
        if not np.array_equal(saved.groups, data.splits[name].groups):  # type: ignore[arg-type]
            raise changed_data(what)


def check_own_data(data: Data, run: RunFolder) -> None:
    """Other data would be split anew, and its ``val`` would hold the run's test examples."""
    if _has_other_examples(run, data):
        raise InputError(
            f"Cannot calibrate: the data is not what {run.path} was trained with. {_ADVICE}."
        )
