"""The logs of Inspect: a row for each sample, with its epochs reduced as the log says."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from riskrun.errors import InputError, suggest
from riskrun.evaluation.files.logs import inspect_files
from riskrun.evaluation.files.logs.inspect_scores import GRADES, as_number, reducer_named
from riskrun.evaluation.files.logs.log import (
    Log,
    LogFile,
    Metric,
    dig,
    digest,
    mean_of,
    mismatch,
    table_of,
)
from riskrun.keys.assessment import LossFileKeys

TOOL = "Inspect"
#: Whether higher is better, for those of Inspect's own scorers that give numbers.
_SCORERS = {"f1": True, "exact": True, "perplexity": False, "target_perplexity": False}
#: The scorer's name in the first logs, whose samples had one score.
_ONLY_SCORER = "score"
_TIMES = ("total_time", "working_time")


class _Epoch(NamedTuple):
    """What is kept of one sample in one epoch."""

    id: Any
    number: Any
    document: str
    #: Each scorer's value.
    values: dict[str, Any]
    described: dict[str, Any]


class _Score(NamedTuple):
    """A scorer, and the key within its value if that is an object of several."""

    scorer: str
    key: str | None

    def __str__(self) -> str:
        return self.scorer if self.key is None else f"{self.scorer}.{self.key}"

    def is_named(self, scorer: str | None, name: str | None) -> bool:
        """Whether an entry of the results means this score. It may give only one of the two."""
        if scorer is None and name is None:
            return False
        return scorer in (None, self.scorer) and name in (None, self.key or self.scorer)

    def within(self, value: Any) -> Any:
        return value if self.key is None else dig(value, self.key)


def _texts(content: Any) -> Iterator[str]:
    """The text of an input. Its messages also have ids, which are new in every run."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for part in content:
            yield from _texts(part)
    elif isinstance(content, dict):
        yield from _texts(content.get("content", content.get("text")))


def _document(sample: dict[str, Any]) -> str:
    """A run may shuffle the choices, which changes the target's letter."""
    choices, target = sample.get("choices"), list(_texts(sample.get("target")))
    return digest(list(_texts(sample.get("input"))), sorted(_texts(choices)) or target)


def _epoch(sample: Any, path: Path) -> _Epoch:
    if dig(sample, "id") is None:
        raise InputError(f"{path} is no complete Inspect log: a sample has no id.")
    scores = sample.get("scores") or {_ONLY_SCORER: sample.get("score")}
    values = {name: dig(score, "value") for name, score in scores.items() if score is not None}
    described = {name: sample[name] for name in ("target", "metadata", *_TIMES) if name in sample}
    return _Epoch(sample["id"], sample.get("epoch", 1), _document(sample), values, described)


def _by_sample(epochs: Iterable[_Epoch]) -> list[list[_Epoch]]:
    """Each sample's epochs. An archive has them in the order in which they ended."""
    found: dict[str, dict[Any, _Epoch]] = {}
    for epoch in epochs:
        found.setdefault(str(epoch.id), {})[epoch.number] = epoch
    order = sorted(found, key=lambda name: name.zfill(20) if name.isdigit() else name)
    return [sorted(found[name].values(), key=lambda e: str(e.number).zfill(9)) for name in order]


@dataclass
class _Reader:
    path: Path
    header: dict[str, Any]
    samples: list[list[_Epoch]]
    reductions: Any
    wanted: str | None

    def __post_init__(self) -> None:
        results = self.header.get("results") or {}
        #: The figures of each score under each reducer. The first logs had one scorer.
        self.figures = results.get("scores") or [{"metrics": results.get("metrics")}]
        self.reductions = self.reductions or results.get("sample_reductions") or []
        self.headline = results.get("headline") or dig(self.header, "eval", "headline_metric") or {}
        self.epochs = max(map(len, self.samples))
        self.reducer = self._reducer()

    def _reducer(self) -> str:
        named = [
            self.headline.get("reducer"),
            *(dig(self.header, "eval", "config", "epochs_reducer") or ()),
            *(entry.get("reducer") for entry in [*self.figures, *self.reductions]),
        ]
        reducers = list(dict.fromkeys(filter(None, named))) or ["mean"]
        choices = dict.fromkeys([*reducers, "mean"])
        if self.wanted is not None and self.wanted not in choices:
            raise InputError(
                f"{self.path} has no reducer {self.wanted!r}. {suggest(self.wanted, choices)}"
            )
        #: An entry that names no reducer has this one.
        self.unnamed = reducers[0] if len(reducers) == 1 else "mean"
        return self.wanted or reducers[0]

    def _is_of(self, entry: dict[str, Any], score: _Score) -> bool:
        if score.scorer == _ONLY_SCORER and len(self.figures) == 1:
            return True
        return (entry.get("scorer") or entry.get("name")) == score.scorer

    def _has_reducer(self, entry: dict[str, Any]) -> bool:
        return (entry.get("reducer") or self.unnamed) == self.reducer

    def _scores(self) -> list[_Score]:
        """The headline's score, then the others in the order of the results."""
        found: dict[_Score, None] = {}
        for epoch in (epoch for sample in self.samples for epoch in sample):
            for scorer, value in epoch.values.items():
                keys = value if isinstance(value, dict) else [None]
                found |= dict.fromkeys(_Score(scorer, key) for key in keys)
        first = [(self.headline.get("scorer"), self.headline.get("score"))]
        first += [(entry.get("scorer"), entry.get("name")) for entry in self.figures]
        ranked = [score for pair in first for score in found if score.is_named(*pair)]
        return list(dict.fromkeys([*ranked, *found]))

    def _reduced(self, score: _Score, epochs: list[list[float]]) -> list[float]:
        """``epochs`` has each sample's scores, without the missing ones."""
        own = (entry for entry in self.reductions if self._is_of(entry, score))
        logged = next(filter(self._has_reducer, own), None)
        if logged is not None and self.reducer not in ("mean", "collect"):
            values = {str(row.get("sample_id")): row.get("value") for row in logged["samples"]}
            return [as_number(score.within(values.get(str(s[0].id)))) for s in self.samples]
        reduce = reducer_named("mean" if self.reducer == "collect" else self.reducer)
        if reduce is None:
            raise InputError(
                f"{self.path} does not hold what its reducer {self.reducer} made of the epochs. "
                "Set filter=mean to average them."
            )
        return [reduce(values) if values else math.nan for values in epochs]

    def _figures(self, score: _Score) -> Iterator[dict[str, Any]]:
        for entry in self.figures:
            if self._is_of(entry, score) and score.key in (None, entry.get("name")):
                yield entry

    def _reported_mean(self, score: _Score) -> Any:
        entry = next(filter(self._has_reducer, self._figures(score)), None)
        means = (dig(entry, "metrics", name, "value") for name in ("accuracy", "mean"))
        return next((mean for mean in means if mean is not None), None)

    def _higher_is_better(self, score: _Score, raw: list[list[Any]]) -> bool | None:
        """Inspect records no direction, but its grades and its accuracy have one."""
        if any(value in GRADES for own in raw for value in own):
            return True
        if score.scorer in _SCORERS:
            return _SCORERS[score.scorer]
        return any(dig(entry, "metrics", "accuracy") for entry in self._figures(score)) or None

    def _metric(self, score: _Score) -> Metric:
        """Raises ValueError if the score is no number."""
        raw = [[score.within(e.values.get(score.scorer)) for e in s] for s in self.samples]
        epochs = [[x for x in map(as_number, own) if not math.isnan(x)] for own in raw]
        values = np.array(self._reduced(score, epochs))
        return Metric(
            str(score),
            values,
            self._higher_is_better(score, raw),
            column=".".join(filter(None, ["scores", score.scorer, "value", score.key])),
            mismatch=mismatch(mean_of(values), self._reported_mean(score)),
            derived=f"{self.reducer} of {self.epochs} epochs" if self.epochs > 1 else "",
            lost_repeats=sum(self.epochs - len(own) for own in epochs if own),
        )

    def _row(self, epochs: list[_Epoch]) -> dict[str, Any]:
        row = {"id": epochs[0].id, **epochs[0].described}
        if self.wanted is not None:
            row["filter"] = self.reducer
        for name in _TIMES:
            if name in row:
                row[name] = mean_of(np.array([e.described.get(name) for e in epochs], float))
        return row

    def log(self) -> Log:
        metrics, unusable = [], []
        for score in self._scores():
            try:
                metrics.append(self._metric(score))
            except InputError:
                raise
            except ValueError:
                unusable.append(str(score))
        table = table_of(self.path, [self._row(epochs) for epochs in self.samples])
        return Log(
            TOOL,
            table,
            metrics,
            fields=[name for name in table.columns if name != "filter"],
            id="id",
            documents=("input", np.array([epochs[0].document for epochs in self.samples])),
            unusable=unusable,
            unfinished=_unfinished(self.header),
        )


def _unfinished(header: dict[str, Any]) -> str | None:
    status = header.get("status", "started")
    endings = {"started": "has not ended", "cancelled": "was cancelled"}
    return None if status == "success" else endings.get(status, "ended with an error")


def recognise(path: Path, keys: LossFileKeys) -> LogFile | None:
    is_archive = inspect_files.is_archive(path)
    header = inspect_files.read_header(path) if is_archive else inspect_files.read_whole(path)
    if header is None:
        return None
    loaded = [_epoch(sample, path) for sample in header.pop("samples", None) or ()]

    def read() -> Log:
        epochs, reductions = loaded, header.get("reductions")
        if is_archive:
            epochs = [_epoch(sample, path) for sample in inspect_files.read_samples(path)]
            reductions = inspect_files.read_reductions(path)
        if not epochs:
            raise InputError(f"{path} holds no samples. Run Inspect without --no-log-samples.")
        return _Reader(path, header, _by_sample(epochs), reductions, keys.filter).log()

    spec = header["eval"]
    return LogFile(
        path,
        read,
        model=str(spec.get("model") or path.stem),
        task=spec.get("task"),
        run=str(spec.get("run_id") or path.stem),
        started=str(spec.get("created") or ""),
        finished=_unfinished(header) is None,
    )
