"""The folders that the public functions are given."""

import os
from collections.abc import Sequence
from pathlib import Path

from riskrun.files import full_path
from riskrun.runs import check_unused
from riskrun.training.world import World

AnyPath = str | os.PathLike[str]


def as_paths(folders: AnyPath | Sequence[AnyPath]) -> list[Path]:
    many = [folders] if isinstance(folders, str | os.PathLike) else folders
    return [full_path(folder) for folder in many]


def unused_path(output_dir: AnyPath | None) -> Path | None:
    if output_dir is None:
        return None
    path = full_path(output_dir)
    World.current().lead(lambda: check_unused(path))
    return path
