"""Overrides in Hydra's grammar: their values, and the grid that they span."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf

from riskrun.cli.arguments import quote
from riskrun.errors import InputError
from riskrun.jobs.search.space import Interval, Space
from riskrun.runs.configuration import TOP_LEVEL
from riskrun.runs.parts import PARTS
from riskrun.training.settings import Settings

MAX_JOBS = 10_000
Overrides = Mapping[str, str | None]


def group_options(group: str) -> list[str]:
    """The loader's own method would copy all of Hydra's sources at each call."""
    sources = [] if "." in group else GlobalHydra.instance().config_loader().get_sources()
    found = (source for source in sources if source.available() and source.is_group(group))
    return [name for source in found for name in source.list(group, ObjectType.CONFIG)]


def parse(key: str, value: str) -> Override:
    loader = GlobalHydra.instance().config_loader()
    (override,) = OverridesParser.create(config_loader=loader).parse_overrides([f"{key}={value}"])
    return override


def value_of(key: str, value: str) -> Any:
    """What an override that refers to no other key stands for."""
    return OmegaConf.create({"value": parse(key, value).value()}).value


def forced(key: str, value: str | None) -> str:
    """Every key is let through, so that riskrun's own check can name a wrong one helpfully."""
    return f"~{key}" if value is None else f"++{key}={value}"


def chooses_file(key: str, value: str | None) -> bool:
    """Whether this picks a YAML file, and does not just set a value."""
    if key in (*PARTS, "experiment") or key.startswith("hydra/"):
        return bool(value)
    options = group_options(key)
    return bool(value and options) and (key not in TOP_LEVEL or str(value).strip("[']") in options)


def training_words(overrides: Overrides) -> list[str]:
    words: list[str] = []
    for key, value in overrides.items():
        group, _, inner = key.partition(".")
        if inner == "_target_" and group in PARTS and group not in overrides:
            words.insert(0, f"{group}=custom")
        if key == "objective" and value and value not in group_options(key):  # a full name
            words += ["objective=custom", f"objective.kind={quote(value)}"]
        elif chooses_file(key, value):
            is_new = key not in (*PARTS, "experiment") and not key.startswith("hydra/")
            words.append(f"+{key}={value}" if is_new else f"{key}={value}")
        else:
            words.append(forced(key, value))
    return words


def _too_many() -> InputError:
    return InputError(f"A sweep takes 1 to {MAX_JOBS:,} jobs, and this one is outside that.")


def check_job_count(count: int) -> None:
    if not 1 <= count <= MAX_JOBS:
        raise _too_many()


def _values(override: Override) -> list[str | None]:
    # A shuffled range is built whole before its first value is given.
    span: Any = override.value()
    is_range = override.is_range_sweep()
    if is_range and not (span.step and (span.stop - span.start) / span.step <= MAX_JOBS):
        raise _too_many()
    return [*itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1)]


def _interval(key: str, value: str, override: Override) -> Interval:
    span: Any = override.value()
    if unknown := span.tags - {"log"}:
        raise InputError(f"{key}={value} has the tag {unknown.pop()}. The only tag is log.")
    is_log, is_whole = "log" in span.tags, isinstance(span.start, int)
    if not -math.inf < span.start < span.end < math.inf:
        raise InputError(f"{key}={value} needs two finite ends, the lower one first.")
    if is_log and span.start <= 0:
        raise InputError(f"{key}={value} is on a log scale, so it must start above 0.")
    return Interval(span.start, span.end, is_log, is_whole)


def intervals(overrides: Overrides) -> Space:
    """The keys that are to be searched."""
    parsed = {k: parse(k, v) for k, v in overrides.items() if v and "interval" in v}
    return {
        key: _interval(key, str(overrides[key]), override)
        for key, override in parsed.items()
        if override.is_interval_sweep()
    }


def expand(overrides: Overrides, multirun: bool) -> dict[str, list[str | None]]:
    """Each key's values. A setting's are checked here, before any job is composed.

    A key that is searched has the low end of its range, until the search has chosen.
    """
    choices: dict[str, list[str | None]] = {}
    for key, value in overrides.items():
        choices[key] = [value]
        if value is not None and (override := parse(key, value)).is_sweep_override():
            if not multirun:
                is_decimal = re.fullmatch(r"\d+,\d+", value)
                decimal = " For one number, use a decimal point." if is_decimal else ""
                raise InputError(f"{key}={value} has several values. Add -m to sweep.{decimal}")
            if override.is_interval_sweep():
                choices[key] = [repr(_interval(key, value, override).low)]
            else:
                choices[key] = _values(override)
    check_job_count(math.prod(map(len, choices.values())))
    for key in choices.keys() & set(Settings.keys()):
        for value in choices[key]:
            if value is not None and "${" not in value and not chooses_file(key, value):
                Settings.checked(key, parse(key, value).value())
    return choices
