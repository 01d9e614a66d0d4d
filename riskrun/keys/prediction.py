"""The keys of ``predict``."""

from dataclasses import dataclass
from pathlib import Path

from riskrun.options import WhichModel, key


@dataclass(kw_only=True)
class PredictKeys(WhichModel):
    input: Path | None = key(None, "a table, an image, or a folder of images")
