"""Helpers for the tests of evaluation files."""

from pathlib import Path

import pandas as pd

import riskrun


def save(name="f.csv", **columns):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def read(**keys):
    """The loss table that ``riskrun.assess`` makes of some files or arrays."""
    return riskrun.assess(**{"risks": ["mean"], "resamples": 100} | keys).table


def losses(**keys):
    return {name: column.losses for name, column in read(**keys).columns.items()}
