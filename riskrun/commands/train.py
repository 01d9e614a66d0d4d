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

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from riskrun.commands import Command, Invocation
from riskrun.data.keys import DATASET_KEYS
from riskrun.errors import Diverged, InputError, listing
from riskrun.files import AnyPath
from riskrun.jobs.output import optional_path, output_folder
from riskrun.models.architectures import MODEL_KEYS
from riskrun.options import Output, RiskList, takes
from riskrun.progress import log
from riskrun.training.settings import (
    LOSS_KEYS,
    Parts,
    SearchKeys,
    Settings,
    Shortcuts,
    refuse_idle_keys,
)

if TYPE_CHECKING:
    from torch import nn

    from riskrun.jobs.plan import TrainingPlan
    from riskrun.jobs.results import TrainResult
    from riskrun.jobs.search import SearchPlan
    from riskrun.models.architectures import Architecture
    from riskrun.risks import Risk
    from riskrun.risks.catalog import Risks
    from riskrun.runs.configuration import RunConfig
    from riskrun.runs.run import Run
    from riskrun.training.losses import Loss, LossFunction


@takes(Settings)
def train(
    model: nn.Module | Architecture | str,
    data: Any,
    test: Any = None,
    *,
    val: Any = None,
    infer: bool | None = None,
    objective: str | Risk | None = None,
    loss: str | Loss | LossFunction | Mapping[str, Any] | None = None,
    risks: Risks = None,
    output_dir: AnyPath | None = None,
    resume: bool = False,
    **keys: Any,
) -> TrainResult:
    """Train ``model`` under ``objective``, evaluating ``risks`` at every epoch.

    ``model`` is a module, which is trained in place, or a built-in model by its name or from
    :mod:`riskrun.models`. ``data``, ``test`` and ``val`` are each ``(inputs, targets)``,
    ``(inputs, targets, weights)`` or a ``Dataset`` of pairs. Integer targets are classes, and
    floats are regressed. ``data`` may also be a dataset from :mod:`riskrun.data`, or the result of
    its ``load()``. Only the former applies the defaults that the dataset has on the command line.
    ``keys`` are those of ``riskrun train``. By default ``objective`` is ``"mean"`` and ``loss``
    is ``"auto"``. The loss's keys go in a mapping, as in ``loss={"label_smoothing": 0.1}``. With
    ``init``, whatever is not given is that run's.

    With ``val``, the model ends with the weights of its best epoch on those examples. ``"mlp"`` and
    ``"trees"`` hold some out by themselves. ``select=None`` keeps the last epoch instead.
    Training examples that ``test`` or ``val`` has copies of are left out, unless ``infer=False``.

    Nothing is written without ``output_dir``. With ``resume``, a run found there continues.
    """
    from riskrun.jobs.run import Job
    from riskrun.runs.run import Run
    from riskrun.training.devices import restoring_devices

    path, parts = optional_path(output_dir), {"objective": objective, "loss": loss, "risks": risks}
    keys |= {name: part for name, part in parts.items() if part is not None}
    run = Run(path) if resume and path else None
    job = Job.from_objects(model, data, keys, run, infer, val=val, test=test)
    with restoring_devices(job.model):
        return with_warnings_logged(job.run(path, resume))


def with_warnings_logged(result: TrainResult) -> TrainResult:
    for warning in result.warnings:
        log.warning("%s", warning)
    return result


def main(call: Invocation) -> int:
    from riskrun.jobs.plan import compose_plan
    from riskrun.jobs.search import plan_search

    plan = compose_plan(call.line)
    search, jobs = plan_search(plan) if plan.space else (None, plan.make_jobs())
    given = list(call.line.overrides)
    _check_unused_keys(given, jobs)
    if search is None and (misplaced := [key for key in SearchKeys.keys() if key in given]):
        raise InputError(
            f"{misplaced[0]} has no effect without a range to search, such as "
            "'lr=tag(log,interval(1e-4,1))'."
        )
    first = next(iter(jobs.values())).settings  # a recipe or a parent run may bring other rates
    rates = {key: getattr(first, key) for key in ("head_lr", "bias_lr") if key not in given}
    kept = [f"{key}={rate:g}" for key, rate in rates.items() if rate]
    if kept and "lr" in given and not call.line.prints_config:
        log.info("Your lr does not change %s.", " and ".join(kept))
    return run_jobs(call, plan, jobs, search)


def _check_unused_keys(given: list[str], jobs: Mapping[str, RunConfig]) -> None:
    from riskrun.runs.configuration import unused_keys
    from riskrun.runs.targets import has_folds

    unused = set.intersection(*(unused_keys(job.parts["model"]) for job in jobs.values()))
    used = [key for key in given if key not in unused]
    refuse_idle_keys(used, (job.settings for job in jobs.values()))
    if ignored := [key for key in given if key in unused]:
        log.warning("This model has no use for: %s.", listing(ignored))
    all_have_folds = all(has_folds(job.parts["dataset"]) for job in jobs.values())
    if "dataset.test_fraction" in given and all_have_folds:
        log.warning("dataset.test_fraction has no effect, since each fold is a test split in turn.")


def _print_configs(
    plan: TrainingPlan, jobs: Mapping[str, RunConfig], search: SearchPlan | None
) -> None:
    """Print a YAML document for each job, for ``--cfg job``."""
    import yaml

    from riskrun.jobs.search import with_values

    configs = {name: config.plain() for name, config in jobs.items()}
    for study in search.studies.values() if search else ():
        ranges = {key: f"searched from {plan.space[key]}" for key in study.keys}
        configs |= {job: with_values(configs[job], ranges) for job in study.jobs}
    log.info("%s", yaml.safe_dump_all(configs.values(), sort_keys=False, allow_unicode=True))


def run_jobs(
    call: Invocation,
    plan: TrainingPlan,
    jobs: Mapping[str, RunConfig],
    search: SearchPlan | None = None,
    prefix: str = "",
) -> int:
    """Do a plan's one run or its sweep, or only print them for ``--cfg``. Returns the exit code.

    ``prefix`` starts the name of the folder that is made if there is no ``output_dir``.
    """
    from riskrun.jobs.sweep import start_sweep
    from riskrun.runs.run import Run
    from riskrun.runs.sweep import SweepFolder
    from riskrun.training.devices import process_group

    if call.line.prints_config:
        _print_configs(plan, jobs, search)
        return 0
    output_dir = plan.configs[0].get("output_dir")
    if any(config.get("output_dir") != output_dir for config in plan.configs):
        raise InputError("output_dir is the whole sweep's folder, so it cannot differ by job.")
    name, first = next(iter(jobs.items()))
    with (
        process_group(first.settings.torch_device),
        output_folder(output_dir, prefix + ("sweep" if plan.is_sweep else name)) as path,
    ):
        if plan.is_sweep:
            return 0 if start_sweep(SweepFolder(path), jobs, plan.launcher, search) else 1
        with plan.launcher.job_environment(first.plain(), 0):
            finish_run(first, Run(path), resume=False)
        return 0


def finish_run(config: RunConfig, run: Run, resume: bool) -> None:
    """Train one run to its end, and print its results."""
    from riskrun.jobs.run import run_configured
    from riskrun.jobs.summary import show_run
    from riskrun.jobs.sweep import advising_resume

    try:
        with advising_resume(run):
            show_run(run_configured(config, run.path, resume))
    except Diverged as error:
        raise Diverged(f"{error} The earlier epochs are kept in {run.path}.") from None


COMMAND = Command(
    __doc__,
    main,
    {
        "keys": [Parts, Shortcuts, RiskList, Output, Settings, SearchKeys],
        **{
            f"with {kind}": [keys] for kind, keys in (DATASET_KEYS | MODEL_KEYS | LOSS_KEYS).items()
        },
    },
    """\
options:
  -m, --multirun         sweep over comma-separated values
  --config-dir DIR       look for YAML files in DIR first, and for _target_ modules there too
  --cfg job              print every key with its value for the chosen dataset, and stop""",
    composes_runs=True,
)
