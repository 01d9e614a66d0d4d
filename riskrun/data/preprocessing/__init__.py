# SHIM
# ruff: noqa
import typing
import riskrun.lazy

if typing.TYPE_CHECKING:
    from riskrun.data.preprocessor import (
        Encoded,
        KeepMissing,
        OnlyText,
        Preprocessor,
        Wanted,
        for_images,
    )
    from riskrun.data.catalog import restore_preprocessor
    from riskrun.data.arrays import ArrayPreprocessor
    from riskrun.data.preprocessing.tables import TablePreprocessor
else:
    __getattr__, __dir__ = riskrun.lazy.lazy_exports(__name__)
__all__ = "Encoded KeepMissing OnlyText Preprocessor Wanted for_images restore_preprocessor ArrayPreprocessor TablePreprocessor".split()
