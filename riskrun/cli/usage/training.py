"""The usage of the commands that make runs and apply them."""

from riskrun.cli.usage.command import Command, declared
from riskrun.keys.calibration import CALIBRATION_KEYS
from riskrun.keys.common import Hardware, Output, RiskList
from riskrun.keys.data import DATASET_KEYS, ReadKeys
from riskrun.keys.figures import FigureData, FigureKeys
from riskrun.keys.models import MODEL_KEYS
from riskrun.keys.prediction import PredictKeys
from riskrun.keys.search import SearchKeys
from riskrun.keys.training import Parts, Settings, Shortcuts

TRAIN = Command(
    "train a model under a risk, or a sweep of them with -m",
    """\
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
  torchrun --nproc-per-node 2 -m riskrun train dataset=cifar10""",
    {
        "keys": declared(Parts, Shortcuts, RiskList, Output, Settings, SearchKeys),
        **{f"with {part}": keys.declared() for part, keys in (DATASET_KEYS | MODEL_KEYS).items()},
    },
    """\
options:
  -m, --multirun         sweep over comma-separated values
  --config-dir DIR       also look for YAML files, and for _target_ modules, in DIR
  --cfg job              print every key with its value for the chosen dataset, and stop""",
)

RESUME = Command(
    "continue an interrupted run or sweep",
    """\
usage: riskrun resume DIR [key=value ...]

Continue a run, or a sweep's unfinished and unstarted jobs, from the saved configuration.

examples:
  riskrun resume sweep
  riskrun resume run epochs=200
  riskrun resume run dataset.root=/new/place device=cpu""",
    {"keys that may change": [key for key in TRAIN.keys.values() if key.resumable]},
    """\
also:
  epochs                 extends a constant schedule
  chunk_size             for a model without batch norm
  hydra/launcher         for a sweep: basic, joblib, submitit_local, submitit_slurm""",
    takes_folders=True,
)

CALIBRATE = Command(
    "adjust a trained run's outputs to a risk, on its val split",
    """\
usage: riskrun calibrate DIR [-m] [key=value ...]

Keep a run's model, and fit a small map on its outputs to minimise a risk on the run's val split.
The result is a new run. No predicted class changes, except under costs or a risk of groups.

examples:
  riskrun calibrate run objective=cvar alpha=0.7
  riskrun calibrate run 'costs=[[0,1],[5,0]]'
  riskrun calibrate run objective=group_max dataset.group=class
  riskrun calibrate run -m objective=cvar,hrm alpha=0.2,0.7""",
    {"keys, which default to the run's own": CALIBRATION_KEYS},
    takes_folders=True,
)

PREDICT = Command(
    "apply a trained run to new rows or images",
    """\
usage: riskrun predict DIR input=PATH [key=value ...]

Apply a trained run, with its saved preprocessing, and write predictions.csv.

examples:
  riskrun predict run input=new_houses.csv
  riskrun predict run input=photos output_dir=labelled""",
    {"keys": declared(PredictKeys, Hardware, Output), "with a table": declared(ReadKeys)},
    takes_folders=True,
)

FIGURES = Command(
    "regenerate the paper's figures",
    """\
usage: riskrun figures [key=value ...]

The paper's figures as PNG and PDF, with their numbers as CSV. Finished runs are reused.

examples:
  riskrun figures figure=1
  riskrun figures cifar10_root=DIR imagenet_root=DIR
  riskrun figures figure=table1 dataset.root=DIR 'models=[timm/resnet18.a1_in1k]'
  riskrun figures scale=paper device=cuda imagenet_root=DIR""",
    {"keys": declared(FigureKeys, FigureData)},
)

RISKS = Command(
    "list the risks, their parameters and their meaning",
    """\
usage: riskrun risks

List each risk's name, parameters and meaning.

examples:
  riskrun risks
  riskrun train objective=extremile objective.order=3
  riskrun train objective=extremile_3 'risks=[mean,cvar_0.1,entropic_-1]'""",
)
