"""``riskrun figures``."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from riskrun.cli import console
from riskrun.cli.arguments import Arguments, quote
from riskrun.cli.compose import compose_keys, compose_training
from riskrun.cli.sweep import finish_sweep
from riskrun.cli.train import plan_jobs
from riskrun.commands.pretrained import Lineup, run_models
from riskrun.data import ImageNetVal
from riskrun.data.split import digest
from riskrun.errors import MissingData, RunFailed
from riskrun.evaluation.loss_table import ModelLosses
from riskrun.jobs.sweep import check_jobs, unfinished
from riskrun.keys.figures import FigureData, FigureKeys
from riskrun.options import check_keys
from riskrun.progress import log
from riskrun.reports import paper_bounds, paper_imagenet, paper_training
from riskrun.reports.collect import Run, collect
from riskrun.reports.figures import contour_arguments
from riskrun.runs import RunFolder, SweepFolder, find_runs
from riskrun.runs.configuration import DataCache, RunConfig, fixed_settings
from riskrun.runs.loading import load_model

#: ImageNet images at ``scale=small``.
SMALL_IMAGES = 1000


def _contour(run: RunFolder) -> tuple[Any, ...]:
    data, model = RunConfig(run.config()).load_data(), load_model(run, "final")
    return contour_arguments(data, lambda points: data.task.predictions(model(points))) or ()


class _Figures:
    def __init__(self, keys: FigureKeys, dataset: FigureData) -> None:
        self.keys, self.dataset, self.folder = keys, dataset, keys.output_dir

    def _train(
        self, experiment: str, overrides: dict[str, object]
    ) -> tuple[SweepFolder, list[Run]]:
        """Finish an experiment's sweep, in a folder that is named by its settings."""
        if self.keys.scale == "small":
            experiment += "_small"
        given = {"experiment": experiment, **overrides, "plots": "false"}
        plan = compose_training(
            Arguments({k: str(v) for k, v in given.items() if v}, multirun=True)
        )
        jobs = plan_jobs(plan)
        plain = {name: config.plain() for name, config in jobs.items()}
        tag = digest(json.dumps([fixed_settings(config) for config in plain.values()]))[:6]
        sweep = SweepFolder(self.folder / "runs" / f"{experiment}_{tag}")
        if not sweep.exists() or unfinished(sweep):
            cache: DataCache = {}
            next(iter(jobs.values())).load_data(cache)
            data = check_jobs(jobs, cache, runs_here=True)
            with sweep.writing():
                sweep.plan(plain, plan.launcher, data | (sweep.data() if sweep.exists() else {}))
            if finish_sweep(sweep, cache):
                raise RunFailed(f"Some runs in {sweep.path} failed.")
        else:
            console.say(f"Reusing the runs in {sweep.path}")
        return sweep, collect(find_runs([sweep.path]))

    def figure1(self) -> pd.DataFrame:
        sweep, runs = self._train("figure1", {"device": "cpu"})
        contours = {folder.name: _contour(folder) for folder in sweep.runs()}
        return paper_training.figure1(self.folder, runs, contours)

    def figure2(self) -> pd.DataFrame:
        keys, root = self.keys, self.keys.cifar10_root or self.dataset.root
        overrides = {
            "dataset.root": root and quote(str(root)),
            "dataset.train_size": self.dataset.train_size,
            "dataset.test_size": self.dataset.test_size,
            "seed": keys.seeds and f"range({keys.seeds})",
            **{key: getattr(keys, key) for key in ("epochs", "device", "precision")},
        }
        return paper_training.figure2(self.folder, self._train("figure2", overrides)[1])

    @cached_property
    def _imagenet(self) -> dict[str, ModelLosses] | MissingData:
        """The paper's five run under its preset of 256 and 224, and any others under their own."""
        keys, source = self.keys, ImageNetVal(root=self.keys.imagenet_root or self.dataset.root)
        columns = {}
        try:
            count = keys.images or (SMALL_IMAGES if keys.scale == "small" else None)
            source = replace(source, test_size=count and min(count, len(source.listing().refs)))
            names = keys.models or paper_imagenet.MODELS
            for zoo in Lineup(models=names, weights=keys.weights).members():
                own = Lineup(models=[zoo.name], weights=[zoo.weights] if zoo.weights else None)
                preset = (
                    replace(own, resize=256, crop=224) if zoo.name in paper_imagenet.MODELS else own
                )
                readings = {zoo.name: preset}
                if zoo.name == "inception_v3":
                    readings["inception_v3 at 299"] = own
                for label, lineup in readings.items():
                    columns[label] = run_models(lineup, source, "auto", keys).columns[zoo.name]
        except MissingData as error:
            return error
        return columns

    def _from_imagenet(
        self, draw: Callable[[Path, dict[str, ModelLosses]], pd.DataFrame]
    ) -> pd.DataFrame:
        if isinstance(self._imagenet, MissingData):
            raise self._imagenet
        return draw(self.folder, self._imagenet)

    def makers(self) -> dict[str, Callable[[], pd.DataFrame]]:
        trials = 1000 if self.keys.scale == "small" else 10_000
        return {
            "1": self.figure1,
            "2": self.figure2,
            "table1": lambda: self._from_imagenet(paper_imagenet.table1),
            "3": lambda: self._from_imagenet(paper_imagenet.figure3),
            "bounds": lambda: paper_bounds.figure_bounds(self.folder, trials),
        }


def run(arguments: Arguments) -> int:
    values = compose_keys(arguments)
    check_keys(values, [*FigureKeys.keys(), "dataset"])
    keys = FigureKeys.pick(values)
    keys.torch_device()
    makers = _Figures(keys, FigureData.build(values.get("dataset", {}))).makers()
    chosen, skipped = [name for name in makers if {name, "all"} & set(keys.figure)], []
    for name in chosen:
        console.say(f"\n== figure={name}")
        try:
            console.frame(makers[name]())
        except MissingData as error:
            skipped.append(name)
            log.warning("Skipped figure=%s. %s", name, error)
    if made := [name for name in chosen if name not in skipped]:
        rest = f" Skipped for missing data: {', '.join(skipped)}." if skipped else ""
        console.say(f"\nMade {', '.join(made)} in {keys.output_dir}.{rest}")
    return 0 if made else 2
