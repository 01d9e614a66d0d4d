"""Train a model under a risk, or a sweep of them with -m.

usage: riskrun train [-m] [--config-dir DIR] [--config-name NAME] [--cfg job] [key=value ...]

Train a model under a risk, and evaluate every risk at every epoch.

examples:
  riskrun train objective=cvar alpha=0.05
  riskrun train dataset=cifar10 objective=hrm a=0.3 b=0.4 device=cuda
  riskrun train dataset=table dataset.path=houses.csv dataset.target=price model=mlp objective=cvar
  riskrun train dataset=image_folder dataset.root=photos model=zoo model.name=resnet18
  riskrun train -m objective=mean,cvar,hrm alpha=0.05,0.7 seed=0,1,2
  riskrun train -m 'lr=tag(log,interval(1e-4,1))' trials=20 dataset.val_fraction=0.2
  riskrun train -m seed=0,1,2,3 hydra/launcher=joblib
  torchrun --nproc-per-node 2 -m riskrun train dataset=cifar10
"""

# TRANSITION
from riskrun.cli.usage import legacy
from riskrun.commands import Command
from riskrun.keys.data import DATASET_KEYS
from riskrun.keys.models import MODEL_KEYS
from riskrun.keys.search import SearchKeys
from riskrun.options import Output, RiskList
from riskrun.training.settings import Parts, Settings, Shortcuts

COMMAND = Command(
    __doc__,
    legacy,
    {
        "keys": [Parts, Shortcuts, RiskList, Output, Settings, SearchKeys],
        **{f"with {part}": keys.declared() for part, keys in (DATASET_KEYS | MODEL_KEYS).items()},
    },
    """\
options:
  -m, --multirun         sweep over comma-separated values
  --config-dir DIR       also look for YAML files, and for _target_ modules, in DIR
  --cfg job              print every key with its value for the chosen dataset, and stop""",
    composes_runs=True,
)
