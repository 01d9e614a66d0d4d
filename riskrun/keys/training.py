# SHIM
# ruff: noqa
from riskrun.training.settings import AUTO_STEPS
from riskrun.training.settings import Parts
from riskrun.training.settings import Shortcuts
from riskrun.training.settings import Settings
from riskrun.training.settings import LossKeys
from riskrun.training.settings import PowerKeys
from riskrun.training.settings import HuberKeys
from riskrun.training.settings import PinballKeys
from riskrun.training.settings import LOSS_KEYS
from riskrun.training.settings import DecisionKeys
