"""The keys of ``calibrate``, which are some of training's. Their defaults are the run's values."""

from riskrun.data.keys import ImageKeys, MetadataKeys, TableKeys
from riskrun.keys.control import DecisionKeys
from riskrun.options import Hardware, Output, RiskList
from riskrun.training.settings import Parts, Settings, Shortcuts

_NAMES = {"objective", "loss", "loss_bound", "clip", "delta", "method", "tail", "plots", "costs"}
_NAMES |= {"dataset.root", "dataset.path", "dataset.test_path", "dataset.metadata", "dataset.group"}
_NAMES |= {*Shortcuts.keys(), *RiskList.keys(), *Hardware.keys(), *Output.keys()}

CALIBRATION_KEYS = [
    *{
        key.name: key._replace(default=None)
        for options in (
            Parts,
            Shortcuts,
            RiskList,
            Settings,
            ImageKeys,
            MetadataKeys,
            TableKeys,
            DecisionKeys,
            Output,
        )
        for key in options.declared()
        if key.name in _NAMES
    }.values()
]
