# SHIM
# ruff: noqa
from riskrun.training.devices import _lending, device_of, returned_home, lent, with_buffers_on
