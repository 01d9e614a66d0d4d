# SHIM
# ruff: noqa
from riskrun.console import (
    answers,
    frame,
   
    number,
    paragraph,
    say,
    table,
    titled,
    wrapped,
)
