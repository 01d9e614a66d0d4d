"""A loss table from files of losses or scores: wide, long, one for each model, or tools' logs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from riskrun.data.reading.reader import Table
from riskrun.errors import InputError, listing
from riskrun.evaluation import checks
from riskrun.evaluation.files import matching
from riskrun.evaluation.files.logs import finding
from riskrun.evaluation.files.logs.log import LogFile
from riskrun.evaluation.files.logs.rows import OwnedLog, Reading, read_logs
from riskrun.evaluation.files.loss_layout import decide_layout
from riskrun.evaluation.files.loss_pairing import paired
from riskrun.evaluation.files.model_files import announce, find_files, read_file, said_once
from riskrun.evaluation.files.model_rows import (
    Values,
    by_model,
    describing,
    other_columns,
    split_table,
)
from riskrun.evaluation.loss_table import LossTable, check_model_count
from riskrun.keys.assessment import LossFileKeys

#: A table with the name of the model that it would be, or a tool's log.
Source = tuple[str, Table] | OwnedLog


def _values(table: Table, name: str, scores: bool) -> Values:
    numbers, kind = table.strict_numbers(name), "score" if scores else "loss"
    if len(gaps := np.flatnonzero(np.isnan(numbers))):
        cell = str(table.columns[name][gaps[0]])
        fault = f"{cell!r} is no {kind}" if cell else "the value is missing"
        raise InputError(
            f"{table.where(gaps[0], name)}: {fault}. "
            f"Every model needs a {kind} for every example: fill it in, or remove the row."
        )
    return Values(name, numbers, scores, table.is_boolean(name))


@dataclass(kw_only=True)
class LossFile(LossFileKeys):
    """Which columns of ``losses`` or ``scores`` are what. By default, the names tell."""

    def read(self) -> LossTable:
        if (given := self.losses or self.scores) is None or (self.losses and self.scores):
            raise InputError(
                "Set either losses=FILE, where lower is better, or scores=FILE, where higher is."
            )
        key = "losses" if self.scores is None else "scores"
        models = self._find([given] if isinstance(given, Path) else given, key)
        alone = sum(map(len, models.values())) == 1
        return self.interpret(self._opened(models), key == "scores", alone)

    def _find(self, given: list[Path], key: str) -> dict[str, list[LogFile | Path]]:
        """Each model's files."""
        found: dict[Path, LogFile | None] = {}
        for path in given:
            if path.is_dir() and (logs := finding.logs_in(path, self)):
                found |= {log.path: log for log in logs}
            else:
                files = finding.without_summaries(find_files(path, key))
                found |= {file: finding.recognise(file, self) for file in files}
        models = finding.by_model(found)
        check_model_count(len(models))
        return models

    def _open(self, name: str, file: LogFile | Path) -> Source:
        if isinstance(file, Path):
            return name, read_file(file, self)
        return OwnedLog(name, file.task, file.read())

    def _opened(self, models: dict[str, list[LogFile | Path]]) -> Iterator[Source]:
        """The files in turn. What the reader says of those that are alike is said once."""
        files = [(name, file) for name, own in models.items() for file in own]
        said: dict[str, str] = {}
        for count, (name, file) in enumerate(files, 1):
            with said_once(file if isinstance(file, Path) else file.path, said):
                source = self._open(name, file)
            if count == len(files):
                announce(said)
            yield source

    def interpret(self, sources: Iterable[Source], scores: bool, alone: bool = True) -> LossTable:
        if self.value and self.columns:
            raise InputError("Set value= for one column or columns= for several, not both.")
        reading, logs, left_out, uncertified_reason = (
            Reading(),
            list[OwnedLog](),
            dict[str, str](),
            None,
        )
        for source in sources:
            if not isinstance(source, OwnedLog) and (log := finding.log_in(source[1])):
                source = OwnedLog("" if alone else source[0], None, log)
            if isinstance(source, OwnedLog):
                logs.append(source)
                table = source.log.table
            else:
                name, table = source
                left_out[str(table.path)] = self._add(reading, table, "" if alone else name, scores)
            uncertified_reason = uncertified_reason or matching.fitted_rows(
                table, self, np.arange(len(table))
            )
        if logs:
            reading.extend(read_logs(logs, self, scores, alone))
        announce(reading.decided)
        announce(left_out, "warning")
        result = paired(by_model(reading.parts, self.filter), self)
        checks.heed(reading.doubts, result.columns.values())
        caveats = [*reading.caveats, *result.caveats]
        if any(part.from_scores for part in reading.parts):
            caveats.insert(
                0, f"The loss is {self.score_max:g} minus the score, so lower is better."
            )
        return replace(result, uncertified_reason=uncertified_reason, caveats=caveats)

    def _add(self, reading: Reading, table: Table, owner: str, scores: bool) -> str:
        """Add a general table's rows. Returns a warning of the columns that were left out."""
        higher = scores if self.higher_is_better is None else self.higher_is_better
        layout = decide_layout(table, self, higher, alone=not owner)
        values = {name: _values(table, name, higher) for name in layout.values}
        others, described = other_columns(table, layout, self), describing(table, layout, self)
        reading.parts += split_table(
            table, layout, values, self, owner=owner, others=others, described=described
        )
        reading.decided[str(table.path)] = f"{'scores' if higher else 'losses'}: {layout}."
        reading.doubts += layout.doubts
        if not layout.left_out:
            return ""
        return f"not assessed: {listing(layout.left_out, 8)}. value= or columns= overrules this."
