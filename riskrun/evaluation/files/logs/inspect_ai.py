"""The logs of Inspect.

A log is one JSON object, or a zip file of such objects that ends in ``.eval``. It has a header, and
a record for each *sample* (an example) in each *epoch* (a repeat). Each record has a value from
each *scorer*, and a *reducer* such as ``mean`` turns a sample's epochs into one score.

This module reads the two file formats, and returns a row for each sample with its epochs reduced.
"""

import math
import re
import statistics
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from backports.zstd import ZstdError, zipfile  # the standard one reads Zstandard from Python 3.14

from riskrun.data.tables.dialect import Dialect
from riskrun.data.tables.unpacking import check_size, peek, read_all, unpacked
from riskrun.errors import InputError, explained, suggest
from riskrun.evaluation.files.logs.log import (
    Log,
    LogFile,
    Metric,
    as_settings,
    dig,
    flatten,
    hash_of,
    mean_of,
    mismatch,
    parse_json,
)
from riskrun.evaluation.keys import LossFileKeys

TOOL = "Inspect"

#: The headers in an archive. A run that is under way, or was killed, has only the second.
_HEADERS = ("header.json", "_journal/start.json")
#: A sample's record in an archive. A long sample is a folder of parts.
_SAMPLE = re.compile(r"samples/(?P<name>.+_epoch_\d+)(/sample)?\.json")
_EVAL_FIELD = re.compile(rb'"eval"\s*:\s*\{')
_HEAD_BYTES = 4096
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, ZstdError, EOFError, RuntimeError)

#: Correct, partly correct, incorrect, and no answer.
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
#: Whether higher is better, for those of Inspect's own scorers that give numbers.
_DIRECTIONS = {"f1": True, "exact": True, "perplexity": False, "target_perplexity": False}
#: Our name for the scorer of Inspect's earliest logs, whose samples have a single score.
_ONLY_SCORER = "score"
#: The values of an option that is switched off. 0 is not among them, since it may be a seed.
_OFF = ("None", "False")
_TIMES = ("total_time", "working_time")
_REDUCERS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": statistics.fmean,
    "collect": statistics.fmean,  # which keeps every epoch's score
    "median": statistics.median,
    "mode": statistics.mode,
    "max": max,
    "min": min,
}


def recognise(path: Path, keys: LossFileKeys) -> LogFile | None:
    is_archive = _is_archive(path)
    header = _read_archive_header(path) if is_archive else _read_json_log(path)
    if header is None:
        return None
    # A JSON log had to be parsed whole. Its transcripts are dropped now, to save memory.
    parsed = [_Epoch.of(sample, path) for sample in header.pop("samples", None) or ()]

    def read() -> Log:
        epochs, reduced = _read_archive(path) if is_archive else (parsed, header.get("reductions"))
        if not epochs:
            raise InputError(f"{path} holds no samples. Run Inspect without --no-log-samples.")
        return _LogBuilder(path, header, epochs, reduced, keys.filter).log()

    spec = header["eval"]
    return LogFile(
        path,
        read,
        model=str(spec.get("model") or path.stem),
        task=str(spec.get("task") or "") or None,
        run=str(spec.get("run_id") or path.stem),
        started=str(spec.get("created") or ""),
        finished=header.get("status") == "success",
        partial=_why_partial(header) is not None,
        settings=_settings(header),
        arguments=as_settings(
            spec.get("task_args") or spec.get("task_args_passed"),
            {"task_version": spec.get("task_version")},
        ),
    )


def _settings(header: dict[str, Any]) -> dict[str, str]:
    """What Inspect itself tells the runs of a task apart by, in an eval set."""
    spec, steps = header["eval"], dig(header, "plan", "steps") or ()
    return as_settings(
        spec.get("model_generate_config"),
        spec.get("model_args"),
        {"solver": spec.get("solver"), "solver_args": spec.get("solver_args")},
        {"steps": [step.get("solver") for step in steps]},
        {str(s.get("solver")): s.get("params_passed", s.get("params")) for s in steps},
        {"plan": dig(header, "plan", "config"), "roles": spec.get("model_roles")},
        {name: x for name, x in (spec.get("config") or {}).items() if name.endswith("_limit")},
    )


def _why_partial(header: dict[str, Any], epochs: Sequence["_Epoch"] = ()) -> str | None:
    """Why the log is neither its whole task nor a random sample. The ``epochs`` may tell more."""
    if (status := header.get("status", "started")) != "success":
        phrases = {"started": "has not ended", "cancelled": "was cancelled"}
        ending = phrases.get(status, "ended with an error")
        return f"{ending}, so it may hold only its quickest examples"
    if header.get("invalidated") or any(epoch.is_invalid for epoch in epochs):
        return "has samples that were invalidated"
    results, config = header.get("results") or {}, header["eval"].get("config") or {}
    logged, planned = results.get("logged_samples", len(epochs)), results.get("total_samples")
    if dig(results, "early_stopping", "early_stops") or 0 < (logged or 0) < (planned or 0):
        return "stopped early, so it may hold only its quickest or easiest examples"
    dataset, limit = header["eval"].get("dataset") or {}, config.get("limit")
    start, stop = limit if isinstance(limit, list) else (0, limit)
    is_cut = stop is not None and stop - start < (dataset.get("samples") or math.inf)
    is_shuffled = dataset.get("shuffled") or str(config.get("sample_shuffle")) not in _OFF
    if is_cut and not is_shuffled:
        return "was cut by --limit, which takes no random sample without --sample-shuffle"
    return None if config.get("sample_id") is None else "has only the samples of --sample-id"


class _Epoch(NamedTuple):
    """What is kept of one sample's record in one epoch."""

    id: Any
    number: Any
    #: A hash of the sample's input, with its choices or else its target.
    document: str
    #: Each scorer's value.
    values: dict[str, Any]
    #: The fields that become columns of the table.
    fields: dict[str, Any]
    #: Whether someone marked the result as not to be used. It then has no ``values``.
    is_invalid: bool

    @classmethod
    def of(cls, sample: Any, path: Path) -> "_Epoch":
        if dig(sample, "id") is None:
            raise InputError(f"{path} is not a complete Inspect log: a sample has no id.")
        scores = sample.get("scores") or {_ONLY_SCORER: sample.get("score")}
        values = {name: dig(score, "value") for name, score in scores.items() if score is not None}
        fields = {name: sample[name] for name in ("target", "metadata", *_TIMES) if name in sample}
        # A run may shuffle the choices, which changes the target's letter.
        answers = sorted(_texts(sample.get("choices"))) or list(_texts(sample.get("target")))
        document = hash_of(list(_texts(sample.get("input"))), answers)
        is_invalid = sample.get("invalidation") is not None
        values = {} if is_invalid else values
        return cls(sample["id"], sample.get("epoch", 1), document, values, fields, is_invalid)


def _texts(content: Any) -> Iterator[str]:
    """The texts in a string or in chat messages, without the ids that change in every run."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for part in content:
            yield from _texts(part)
    elif isinstance(content, dict):
        yield from _texts(content.get("content", content.get("text")))


# The two file formats


def _read_json_log(path: Path) -> dict[str, Any] | None:
    """A log in JSON, which may be compressed, or None if the file is something else."""
    if ".jsonl" in path.name.lower():
        return None
    raw = head = b""
    with suppress(InputError), unpacked(path, Dialect()) as file:  # the table reader reports it
        head = peek(file, _HEAD_BYTES)[:_HEAD_BYTES].replace(b"\0", b"")  # UTF-16 has zero bytes
        if re.match(rb"[^\w\[]*\{", head):
            raw = read_all(path, file)
    if not raw or not (_EVAL_FIELD.search(head) or _EVAL_FIELD.search(raw)):
        return None  # avoids parsing other JSON files twice
    try:
        log = parse_json(raw, path)
    except InputError:
        if _EVAL_FIELD.search(head) and b'"version"' in head:
            raise
        return None
    is_log = dig(log, "eval", "task") and dig(log, "eval", "model")
    return log if is_log and log.keys() & {"version", "status"} else None


def _is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return False
    if path.suffix.lower() == ".eval":
        return True
    with suppress(*_ZIP_ERRORS), zipfile.ZipFile(path) as archive:  # the table reader reports it
        return any(name in _HEADERS for name in archive.namelist())
    return False


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    problem = f"{path} is not a complete Inspect log"
    with explained(_ZIP_ERRORS, problem, "Copy it again."), zipfile.ZipFile(path) as archive:
        yield archive


def _read_member(archive: zipfile.ZipFile, name: str) -> Any:
    """One of the archive's JSON files, or None if it has none of that name."""
    try:
        member = archive.getinfo(name)
    except KeyError:
        return None
    source = f"{name} in {archive.filename}"
    check_size(source, size=member.file_size)
    return parse_json(archive.read(member), source)


def _read_archive_header(path: Path) -> dict[str, Any]:
    with _open_archive(path) as archive:
        header = _read_member(archive, _HEADERS[0]) or _read_member(archive, _HEADERS[1])
    if not isinstance(dig(header, "eval"), dict):
        raise InputError(f"{path} is not an Inspect log: its header describes no evaluation.")
    return header


def _read_archive(path: Path) -> tuple[list[_Epoch], Any]:
    """The epochs and the reduced scores. Of two members with one name, the later counts."""
    epochs = []
    with _open_archive(path) as archive:
        for match in filter(None, map(_SAMPLE.fullmatch, dict.fromkeys(archive.namelist()))):
            sample = _read_member(archive, match[0])
            if metadata := _read_member(archive, f"samples/{match['name']}/metadata.json"):
                sample["metadata"] = metadata
            epochs.append(_Epoch.of(sample, path))
        return epochs, _read_member(archive, "reductions.json")


# From epochs to a score for each sample


class _Score(NamedTuple):
    """A scorer, and the key within its value if that is an object of several numbers."""

    scorer: str
    key: str | None

    def __str__(self) -> str:
        return self.scorer if self.key is None else f"{self.scorer}.{self.key}"

    def is_named(self, scorer: str | None, name: str | None) -> bool:
        """Whether an entry of the results means this score. It may give only one of the two."""
        if scorer is None and name is None:
            return False
        return scorer in (None, self.scorer) and name in (None, self.key or self.scorer)

    def extract(self, value: Any) -> Any:
        return value if self.key is None else dig(value, self.key)


class _LogBuilder:
    """Builds the :class:`Log`. ``wanted`` is the reducer that the user named with ``filter``."""

    def __init__(
        self,
        path: Path,
        header: dict[str, Any],
        epochs: Iterable[_Epoch],
        reductions: Any,
        wanted: str | None,
    ) -> None:
        self.path, self.header, self.wanted = path, header, wanted
        self.samples = _by_sample(epochs)
        self.epoch_count = max(map(len, self.samples))
        results = header.get("results") or {}
        #: An entry for each score and reducer, with Inspect's own figures for the whole task.
        self.results = results.get("scores") or [{"metrics": results.get("metrics")}]
        #: An entry for each scorer and reducer, with each sample's reduced score.
        self.reductions = reductions or results.get("sample_reductions") or []
        self.headline = results.get("headline") or dig(header, "eval", "headline_metric") or {}

        named = [
            self.headline.get("reducer"),
            *(dig(header, "eval", "config", "epochs_reducer") or ()),
            *(entry.get("reducer") for entry in [*self.results, *self.reductions]),
        ]
        reducers = list(dict.fromkeys(filter(None, named))) or ["mean"]
        if wanted is not None and wanted not in (choices := dict.fromkeys([*reducers, "mean"])):
            raise InputError(f"{path} has no reducer {wanted!r}. {suggest(wanted, choices)}")
        self.reducer = wanted or reducers[0]
        #: The reducer of an entry that names none.
        self.default_reducer = reducers[0] if len(reducers) == 1 else "mean"

    def log(self) -> Log:
        metrics = {str(score): self._metric(score) for score in self._scores()}
        table = flatten(self.path, [self._row(epochs) for epochs in self.samples])
        return Log(
            TOOL,
            table,
            [*filter(None, metrics.values())],
            fields=[name for name in table.columns if name != "filter"],
            id="id",
            documents=("input", np.array([epochs[0].document for epochs in self.samples])),
            unusable=[name for name, metric in metrics.items() if metric is None],
            partial=_why_partial(self.header, [e for epochs in self.samples for e in epochs]),
            headline=next(iter(metrics), None) if self.header.get("results") else None,
        )

    def _row(self, epochs: list[_Epoch]) -> dict[str, Any]:
        row = {"id": epochs[0].id, **epochs[0].fields}
        if self.wanted is not None:
            row["filter"] = self.reducer
        for name in row.keys() & _TIMES:
            row[name] = mean_of(np.array([epoch.fields.get(name) for epoch in epochs], float))
        return row

    def _scores(self) -> list[_Score]:
        """Every score: the headline's first, then the others in the order of the results."""
        scores = dict.fromkeys(
            _Score(scorer, key)
            for epochs in self.samples
            for epoch in epochs
            for scorer, value in epoch.values.items()
            for key in (value if isinstance(value, dict) else [None])
        )
        names = [(self.headline.get("scorer"), self.headline.get("score"))]
        names += [(entry.get("scorer"), entry.get("name")) for entry in self.results]
        ranked = [score for pair in names for score in scores if score.is_named(*pair)]
        return list(dict.fromkeys([*ranked, *scores]))

    def _entries_of(self, score: _Score, entries: Iterable[Any]) -> list[dict[str, Any]]:
        if score.scorer == _ONLY_SCORER and len(self.results) == 1:
            return list(entries)
        return [e for e in entries if (e.get("scorer") or e.get("name")) == score.scorer]

    def _with_reducer(self, entries: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
        fitting = (e for e in entries if (e.get("reducer") or self.default_reducer) == self.reducer)
        return next(fitting, None)

    def _metric(self, score: _Score) -> Metric | None:
        """None if neither its values nor Inspect's figures make it a number."""
        raw = [[score.extract(e.values.get(score.scorer)) for e in s] for s in self.samples]
        results = self._entries_of(score, self.results)
        results = [entry for entry in results if score.key in (None, entry.get("name"))]
        figures = dig(self._with_reducer(results), "metrics")
        means = (dig(figures, name, "value") for name in ("accuracy", "mean"))
        reported = next((mean for mean in means if mean is not None), None)
        given = [value for epochs in raw for value in epochs if value is not None]
        unreadable = sum(_read_grade(value) is None for value in given)
        is_compound = any(isinstance(value, dict) for value in given)
        if is_compound or (unreadable == len(given) > 0 and reported is None):
            return None
        scored = [[x for x in map(_as_number, epochs) if not math.isnan(x)] for epochs in raw]
        values = np.array(self._reduce(score, scored))
        # Inspect records no direction, but it is known for its grades, its built-in scorers and
        # accuracy.
        has_grades = any(isinstance(value, str) and value in _GRADES for value in given)
        has_accuracy = any(dig(entry, "metrics", "accuracy") for entry in results)
        return Metric(
            str(score),
            values,
            has_grades or _DIRECTIONS.get(score.scorer, has_accuracy or None),
            column=".".join(filter(None, ["scores", score.scorer, "value", score.key])),
            mismatch=mismatch(mean_of(values), reported),
            unreadable=unreadable,
            derived=f"{self.reducer} of {self.epoch_count} epochs" if self.epoch_count > 1 else "",
            unscored_repeats=sum(self.epoch_count - len(epochs) for epochs in scored if epochs),
        )

    def _reduce(self, score: _Score, scored: list[list[float]]) -> list[float]:
        """Each sample's reduced score: as the log has it, or else from its ``scored`` epochs."""
        logged = self._with_reducer(self._entries_of(score, self.reductions))
        if logged is not None and self.reducer not in ("mean", "collect"):
            values = {str(row.get("sample_id")): row.get("value") for row in logged["samples"]}
            return [_as_number(score.extract(values.get(str(s[0].id)))) for s in self.samples]
        reduce = _REDUCERS.get(self.reducer)
        if match := re.fullmatch(r"(at_least|pass_at|pass_k)_(\d+)", self.reducer):
            reduce = partial(_reduce_passes, match[1], int(match[2]))
        if reduce is None:
            raise InputError(
                f"{self.path} does not hold the results of its reducer {self.reducer}. Set "
                "filter=mean to average the epochs."
            )
        return [reduce(values) if values else math.nan for values in scored]


def _by_sample(epochs: Iterable[_Epoch]) -> list[list[_Epoch]]:
    """Each sample's epochs, both sorted. An archive has them in the order in which they ended."""
    samples: dict[str, dict[Any, _Epoch]] = {}
    for epoch in epochs:
        samples.setdefault(str(epoch.id), {})[epoch.number] = epoch
    ids = sorted(samples, key=lambda name: name.zfill(20) if name.isdigit() else name)
    return [sorted(samples[name].values(), key=lambda e: str(e.number).zfill(9)) for name in ids]


def _read_grade(value: Any) -> float | None:
    """A number, a grade or a word such as "yes" as a number. None for anything else."""
    if not isinstance(value, str):
        return float(value) if isinstance(value, int | float) else None
    with suppress(ValueError):
        number = float(_GRADES.get(value, _WORDS.get(value.lower(), value)))
        return number if math.isfinite(number) else None
    return None


def _as_number(value: Any) -> float:
    """A scorer's value, or NaN if it is missing. As in Inspect, one that cannot be read is 0."""
    return math.nan if value is None else _read_grade(value) or 0.0


def _reduce_passes(kind: str, k: int, scores: Sequence[float]) -> float:
    """Whether ``at_least`` k epochs passed, or the chance that any or all of k random ones did."""
    count, passed = len(scores), sum(score >= 1 for score in scores)
    if kind == "at_least":
        return float(passed >= k)
    if count < k:
        return math.nan
    if kind == "pass_at":
        return 1 - math.comb(count - passed, k) / math.comb(count, k)
    return math.comb(passed, k) / math.comb(count, k)
