"""The text of ``--help``. It lives apart so that it shows without importing anything heavy."""

OVERVIEW = """\
riskrun: train and assess models under any risk of their loss distribution.

usage: riskrun COMMAND [DIR ...] [key=value ...]

commands:
  train       train a model under a risk, or a sweep of them with -m
  resume      continue an interrupted run or sweep
  assess      compare models under every risk, with confidence intervals
  predict     apply a trained run to new rows or images
  report      write summary.csv and report.html for runs and sweeps
  complexity  complexity measures and generalisation bounds of a loss table
  figures     regenerate the paper's figures
  risks       list the risks, their parameters and their meaning

examples:
  riskrun train objective=cvar alpha=0.05
  riskrun train -m objective=mean,cvar,hrm alpha=0.05,0.7 seed=0,1,2 output_dir=sweep
  riskrun assess sweep

riskrun COMMAND --help lists a command's keys. riskrun --version prints the version.
Exit codes: 0 done, 1 a run failed, 2 bad usage or input, 130 interrupted."""

_LOSS_FILE = """\
  columns, drop      which columns of FILE are models, or are not
  decimal            point or comma, if FILE is ambiguous"""

COMMANDS = {
    "train": """\
usage: riskrun train [-m] [--config-dir DIR] [--config-name NAME] [--cfg job] [key=value ...]

Train a model under a risk, and evaluate every risk at every epoch.

examples:
  riskrun train objective=cvar alpha=0.05
  riskrun train dataset=cifar10 objective=hrm a=0.3 b=0.4 device=cuda
  riskrun train dataset=table dataset.path=houses.csv dataset.target=price model=mlp objective=cvar
  riskrun train dataset=image_folder dataset.root=photos model=zoo model.name=resnet18
  riskrun train -m objective=mean,cvar,hrm alpha=0.05,0.7 seed=0,1,2
  riskrun train -m seed=0,1,2,3 hydra/launcher=joblib
  torchrun --nproc-per-node 2 -m riskrun train dataset=cifar10

keys:
  objective          a family or a name from `riskrun risks`; alpha, a, b or objective.<name>
  dataset            blobs, cifar10, imagenet_val, table, image_folder; each brings its defaults
  dataset.<name>     root, path, target, test_fraction, val_fraction, train_size, test_size, ...
  model              logistic, linear, mlp, vgg16, zoo, or model._target_=file.Class
  loss               cross_entropy, brier, hinge, squared, absolute, power, or loss._target_=...
  risks              what to evaluate, as in 'risks=[mean,cvar_0.1]'
  epochs, lr, seed
  batch_size         a number or full; chunk_size caps what is in memory at once
  estimator          batch or memory: what a minibatch is ranked against
  noise              the scale of the gradient noise; 0 for none
  optimizer          sgd, momentum, adamw
  schedule           constant, cosine, theory (with beta)
  select             a risk: keep the epoch that is best by it, as best.pt
  loss_bound, clip   a limit on the loss, which earns confidence intervals
  device, precision  auto, cpu, cuda, cuda:N; fp32, tf32, bf16
  output_dir         default: a new folder under outputs/

options:
  -m, --multirun     sweep over comma-separated values
  --config-dir DIR   also look for YAML files, and for _target_ modules, in DIR
  --cfg job          print every key and its value, and stop""",
    "resume": """\
usage: riskrun resume DIR [key=value ...]

Continue a run, or a sweep's unfinished and unstarted jobs, from the saved configuration.

examples:
  riskrun resume sweep
  riskrun resume run epochs=200
  riskrun resume run dataset.root=/new/place device=cpu

keys:
  epochs             extends a constant schedule
  dataset.root, dataset.path, dataset.test_path, model.weights   if the files have moved
  device, compile, tensorboard, plots, tail
  chunk_size         for a model without batch norm
  hydra/launcher     for a sweep: basic, joblib, submitit_local, submitit_slurm""",
    "assess": f"""\
usage: riskrun assess (losses=FILE | DIR ... | dataset=... models=[...]) [key=value ...]

Every risk of every model with an interval, and for each pair "better" or "cannot tell".

examples:
  riskrun assess losses=losses.csv loss_bound=1
  riskrun assess sweep loss=brier 'risks=[mean,cvar_0.1]'
  riskrun assess dataset=imagenet_val dataset.root=DIR 'models=[resnet18,timm/resnet50.a1_in1k]'

keys:
  risks              default: one or more of every family
  delta              the chance that any interval fails; 0.05
  loss_bound, clip   D, a limit on the loss that is known beforehand; whether to clip at it
  method             band (default with D), dkw, theorem, bootstrap (default without)
  candidates         how many models were looked at on these examples, if more than given
  resamples, seed    of the bootstrap
  tail, plots, output_dir

with losses=FILE (CSV, TSV, Parquet, .npy or .npz; a column per model):
{_LOSS_FILE}
  weight, group      columns of sample weights, and of groups to report on

with runs or sweeps:
  checkpoint, split  auto, final or best; test, val or train
  loss               another loss than the runs' own, such as zero_one

with pretrained models:
  dataset            imagenet_val or image_folder, with dataset.root and dataset.test_size
  models, weights    torchvision or timm/ names; local files in the same order, or their folder
  resize, crop       in place of each model's own preprocessing
  loss, device, precision, chunk_size""",
    "predict": """\
usage: riskrun predict DIR input=PATH [key=value ...]

Apply a trained run, with its saved preprocessing, and write predictions.csv.

examples:
  riskrun predict run input=new_houses.csv
  riskrun predict run input=photos output_dir=labelled

keys:
  input              a table, an image, or a folder of images
  checkpoint         auto (best.pt if the run has one), final, best
  decimal            point or comma, if the table is ambiguous
  device, precision, chunk_size, output_dir""",
    "report": """\
usage: riskrun report DIR ... [output_dir=DIR]

Write summary.csv, report.html, tables.md and tables.tex. A report on one folder goes into it.

examples:
  riskrun report sweep
  riskrun report run_a run_b output_dir=comparison""",
    "complexity": f"""\
usage: riskrun complexity losses=FILE [key=value ...]

Rademacher and permutation complexity, covering numbers, and the bounds that follow from them.

examples:
  riskrun complexity losses=losses.csv loss_bound=1 width=0.05
  riskrun complexity losses=errors.csv loss_bound=1 vc_dimension=3

keys:
  loss_bound, clip   D; bounds on the mean and on risks need it
  width              the wanted interval width; D/10
  vc_dimension       of the model class, for 0/1 losses
  lipschitz          of a map applied to the losses, for the contraction bound; 1
  draws, seed        of the random signs; 1000
{_LOSS_FILE}
  risks, delta, candidates, output_dir""",
    "figures": """\
usage: riskrun figures [key=value ...]

The paper's figures as PNG and PDF, with their numbers as CSV. Finished runs are reused.

examples:
  riskrun figures figure=1
  riskrun figures cifar10_root=DIR imagenet_root=DIR
  riskrun figures figure=table1 dataset.root=DIR 'models=[timm/resnet18.a1_in1k]'
  riskrun figures scale=paper device=cuda imagenet_root=DIR

keys:
  figure             1, 2, 3, table1, bounds, or several; all by default
  scale              small (default) or paper
  cifar10_root       default: download it
  imagenet_root      dataset.root stands for either root that is not set
  models, weights    for Table 1 and Figure 3; the paper's five by default
  images             how many ImageNet images to use
  epochs, seeds, dataset.train_size, dataset.test_size   change Figure 2's scale
  device, precision
  output_dir         outputs/figures""",
    "risks": """\
usage: riskrun risks

List each risk's name, parameters and meaning.

examples:
  riskrun risks
  riskrun train objective=extremile objective.order=3
  riskrun train objective=extremile_3 'risks=[mean,cvar_0.1,entropic_-1]'""",
}
