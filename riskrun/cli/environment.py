"""The environment variables that a job runs under."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from riskrun.cli.arguments import as_text
from riskrun.errors import InputError, first_line


@contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set these for a while. None unsets one."""

    def put(changes: Mapping[str, str | None]) -> None:
        for name, value in changes.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    earlier = {name: os.environ.get(name) for name in values}
    try:
        put(values)
        yield
    finally:
        put(earlier)


def job_environment(
    launcher: Mapping[str, Any], config: Mapping[str, Any], number: int
) -> AbstractContextManager[None]:
    """``hydra.job.env_set``, whose values may refer to the job's keys and to its number."""
    stated = launcher.get("env_set") or {}
    if not stated:
        return variables({})
    texts = {name: str(value).replace("${hydra:", "${hydra.") for name, value in stated.items()}
    job = {"num": number, "id": number, "name": "riskrun", "env_set": texts}
    try:
        resolved = OmegaConf.create(
            {**as_text(dict(config)), "hydra": {"job": job}}
        ).hydra.job.env_set
        return variables({name: str(resolved[name]) for name in texts})
    except OmegaConfBaseException as error:
        raise InputError(f"Bad hydra.job.env_set: {first_line(error)}") from None
