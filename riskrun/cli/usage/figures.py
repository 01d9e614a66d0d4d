"""Regenerate the paper's figures.

usage: riskrun figures [key=value ...]

The paper's figures as PNG and PDF, with their numbers as CSV. Finished runs are reused.

examples:
  riskrun figures figure=1
  riskrun figures cifar10_root=DIR imagenet_root=DIR
  riskrun figures figure=table1 dataset.root=DIR 'models=[timm/resnet18.a1_in1k]'
  riskrun figures scale=paper device=cuda imagenet_root=DIR
"""

# TRANSITION
from riskrun.cli.usage import legacy
from riskrun.commands import Command
from riskrun.keys.figures import FigureData, FigureKeys

COMMAND = Command(__doc__, legacy, {"keys": [FigureKeys, FigureData]})
