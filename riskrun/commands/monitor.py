"""Watch a risk on labelled rows as they come, and raise an alarm when it breaks its limit.

usage: riskrun monitor (RUN data=FILE | losses=FILE) [key=value ...]
       riskrun monitor DIR (data=FILE | losses=FILE)

The first call makes a folder, and later calls name that. It watches the promise of a run from
riskrun control, or any limit. One delta covers all the calls, and rows that have been seen are not
counted again. After an alarm, every call's exit code is 3.

examples:
  riskrun monitor safe data=week1.csv output_dir=watch
  riskrun monitor watch data=week2.csv
  riskrun monitor run data=week1.csv loss=zero_one limit=0.1 each=region time=date
  riskrun monitor losses=errors.csv risk=cvar_0.1 limit=3.3 output_dir=watch
"""

from __future__ import annotations

import os
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from riskrun.analysis.monitor.keys import CallKeys, StreamKeys, WatchKeys
from riskrun.commands import Command, Invocation
from riskrun.data.keys import ReadKeys
from riskrun.errors import ALARM, InputError
from riskrun.files import AnyPath
from riskrun.jobs.output import optional_path
from riskrun.options import Hardware, Output, takes
from riskrun.reports.report import Paragraph, Report
from riskrun.runs.moved import MovedBackbone

if TYPE_CHECKING:
    from riskrun.jobs.monitor import Monitor


@takes(WatchKeys, CallKeys, ReadKeys, Hardware, MovedBackbone)
def monitor(
    run: AnyPath | None = None,
    data: Any = None,
    *,
    losses: Any = None,
    output_dir: AnyPath | None = None,
    **keys: Any,
) -> Monitor:
    """Start a monitor, or go on with one. Give it more rows with its ``update``.

    ``run`` is a run's folder, a monitor's folder, or None to watch ``losses``. If the run's model
    was a Python object, ``model=`` receives the weights. Without a folder, the state lasts as long
    as the object.
    """
    from riskrun.jobs.monitor import Monitor, is_monitor

    if not isinstance(run, str | os.PathLike | None):
        raise InputError("monitor takes a run's or a monitor's folder, or else losses=.")
    source, path = optional_path(run), optional_path(output_dir)
    if source is not None and is_monitor(source):
        if path is not None and path.resolve() != source.resolve():
            raise InputError(
                f"{source} is a monitor, which goes on in place. Leave out output_dir."
            )
        source, path = None, source
    named = {name: keys.pop(name) for name in ("cluster", "time") if name in keys}
    keys |= {name: x for name, x in named.items() if isinstance(x, str)}
    watcher = Monitor(source, path, keys)
    if losses is not None and (watcher.has_run or data is not None):
        raise InputError("Give either a run with data=, or losses= alone.")
    return watcher.update(data if losses is None else losses, **named)


def main(call: Invocation) -> int:
    from riskrun.jobs.monitor import is_monitor

    run = call.folder() if call.folders else None
    has_folder = call.keys.get("output_dir") or (run is not None and is_monitor(run))
    with nullcontext() if has_folder else call.output_folder() as path:
        watcher = monitor(run, **{"output_dir": path} | call.keys)
    Report([*watcher.summary, Paragraph(f"Results: {watcher.path}", wrap=False)]).show()
    return ALARM if watcher.alarm else 0


COMMAND = Command(
    __doc__,
    main,
    {
        "keys": [StreamKeys, CallKeys, Output],
        "what is watched, as the first call sets it": [WatchKeys],
        "with a run": [MovedBackbone, Hardware],
        "with a table": [ReadKeys],
    },
    takes_folders=True,
)
