"""Reserving a folder, and writing it so that it is whole or absent after a kill or a full disk.

Results that cannot be resumed are written into a hidden *draft*. The draft of a new folder lies
beside it, and becomes it in one rename. An existing folder may be the working folder or a mount
point, which no rename can replace. So its draft lies inside it, and is emptied into it.

A lock file goes with each draft. Whoever takes the lock first removes what a killed process left.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from riskrun.files import retry_while_in_use, write_text
from riskrun.runs.folder import DRAFT, FolderTaken, check_unused, locked

#: In a draft that is being emptied: the names of all that it held.
_MOVING = ".moving"


@contextmanager
def reserved(path: Path, make: bool = False) -> Iterator[Path]:
    """Keep other commands out of the unused folder ``path``, and yield the place for its draft.

    ``make`` is for a run or a sweep, which is written in place. Any folder that is made here is
    removed again if it stays empty.
    """
    place = Path(os.path.realpath(path))
    if not (place / DRAFT).exists():  # or else its files may be those of a killed command
        check_unused(path)
    digest = hashlib.sha256(os.fsencode(place.name)).hexdigest()
    draft = place.parent / f"{DRAFT}-{digest[:12]}"
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, [p for p in (place, *place.parents) if not p.exists()])
        (place if make else place.parent).mkdir(parents=True, exist_ok=True)
        if not place.exists():
            stack.enter_context(_holding(draft, path))
        elif _lock_of(draft).exists():  # a command may have reserved it before it was made
            with _holding(draft, path):
                pass
        if place.exists():
            stack.enter_context(_holding(draft := place / DRAFT, path))
        check_unused(path)  # another process may have come and gone since the first look
        yield draft


def publish(draft: Path, path: Path) -> None:
    """Make the finished ``draft``, which :func:`reserved` gave, the content of ``path``."""
    check_unused(path)
    draft.mkdir(exist_ok=True)
    if not (place := Path(os.path.realpath(path))).exists():
        retry_while_in_use(partial(draft.rename, place))
        return
    (place / "run.json").unlink(missing_ok=True)  # that of a run which was killed as it began
    # run.json goes last, since it makes the folder count as a run.
    names = sorted((entry.name for entry in draft.iterdir()), key="run.json".__eq__)
    if draft.parent == place:
        write_text(draft / _MOVING, json.dumps(names))
    for name in names:
        retry_while_in_use(partial((draft / name).replace, place / name))


@contextmanager
def updating(path: Path) -> Iterator[Path]:
    """Yield a draft, whose files replace those of the same names in ``path`` once all are written.

    This is for results that can be made again at any time, such as a sweep's report. A second
    process waits for the first.
    """
    path.mkdir(parents=True, exist_ok=True)
    with _holding(draft := path / f"{DRAFT}-update", path, timeout=-1):
        yield draft
        for file in sorted(filter(Path.is_file, draft.rglob("*"))):
            (target := path / file.relative_to(draft)).parent.mkdir(exist_ok=True)
            retry_while_in_use(partial(file.replace, target))


def remove_abandoned(parent: Path) -> None:
    """Remove the drafts that killed commands left in ``parent``."""
    for lock in parent.glob(f"{DRAFT}-*.lock"):
        with suppress(FolderTaken, OSError), _holding(lock.with_suffix(""), parent):
            pass


def _lock_of(draft: Path) -> Path:
    return draft.with_name(f"{draft.name}.lock")


@contextmanager
def _holding(draft: Path, path: Path, timeout: float = 0) -> Iterator[None]:
    """Lock the draft of ``path``. Neither it nor its lock is left afterwards."""
    with locked(_lock_of(draft), path, timeout):
        try:
            _discard(draft)
            yield
        except OSError as error:
            if isinstance(error.filename, str):  # the user knows nothing of the draft
                error.filename = error.filename.replace(str(draft), str(path))
            raise
        finally:
            with suppress(OSError):
                _discard(draft)
                _lock_of(draft).unlink()  # Windows refuses, and removes it on release


def _discard(draft: Path) -> None:
    """Remove a draft. If only a part of it has been published, remove that part too."""
    if (draft / _MOVING).exists():
        names = json.loads((draft / _MOVING).read_bytes())
        if left := {entry.name for entry in draft.iterdir() if entry.name in names}:
            for entry in list(draft.parent.iterdir()):
                if entry.name in names and entry.name not in left:
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        (draft / _MOVING).unlink()
    if draft.exists():
        shutil.rmtree(draft)


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
