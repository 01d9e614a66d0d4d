# SHIM
# ruff: noqa
from riskrun.console import (
    answers,
    frame,
    logging_to_console,
    number,
    paragraph,
    say,
    table,
    titled,
    wrapped,
)
