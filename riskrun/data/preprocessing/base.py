# SHIM
# ruff: noqa
from riskrun.data.preprocessor import (
    KeepMissing,
    OnlyText,
    Wanted,
    for_images,
    Encoded,
    is_path,
    existing,
    numbered,
    Preprocessor,
)
