# SHIM
# ruff: noqa
from riskrun.runs.parts import PARTS
from riskrun.runs.parts import FROM_PYTHON
from riskrun.runs.parts import GIVEN
from riskrun.runs.parts import KINDS
from riskrun.runs.parts import as_spec
from riskrun.runs.parts import options_of
from riskrun.runs.parts import describe
from riskrun.runs.parts import keys_of
from riskrun.runs.parts import make_loss
from riskrun.runs.parts import reads_raw_text
from riskrun.runs.parts import with_features
from riskrun.runs.parts import make_model
from riskrun.runs.parts import load_own
