"""Regenerate the paper's figures.

usage: riskrun figures [key=value ...]

The paper's figures as PNG and PDF, with their numbers as CSV. Finished runs are reused.

examples:
  riskrun figures figure=1
  riskrun figures cifar10_root=DIR imagenet_root=DIR
  riskrun figures figure=table1 dataset.root=DIR 'models=[timm/resnet18.a1_in1k]'
  riskrun figures scale=paper device=cuda imagenet_root=DIR
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from riskrun.commands import Command, Invocation
from riskrun.errors import MissingData
from riskrun.options import Count, Hardware, Options, key
from riskrun.progress import log

if TYPE_CHECKING:
    from riskrun.data.examples import ModelLosses
    from riskrun.evaluation.summaries import RunSummary
    from riskrun.reports.plots.distributions import Contour
    from riskrun.runs.run import Run

#: How many ImageNet images ``scale=small`` uses.
SMALL_IMAGES = 1000
#: How many trials the figure of the bounds simulates, at each scale.
TRIALS = {"small": 1000, "paper": 10_000}


@dataclass(kw_only=True)
class FigureKeys(Hardware):
    chunk_size: Count = key(32, "the most images that go through a pretrained model at once")
    figure: list[Literal["1", "2", "table1", "3", "bounds", "all"]] = key(
        ["all"], "which to make: 1, 2, 3, table1, bounds, or several", literal=True
    )
    scale: Literal["small", "paper"] = key("small", "small, or paper for the paper's full sizes")
    output_dir: Path = key(Path("outputs/figures"), "where the figures and their runs are kept")
    cifar10_root: Path | None = key(None, "CIFAR-10's folder; by default it is downloaded")
    imagenet_root: Path | None = key(None, "the folder of the ImageNet validation set")
    models: list[str] | None = key(
        None, "the models of Table 1 and Figure 3; by default the paper's five", literal=True
    )
    weights: list[Path] | None = key(None, "local files for those models, or their folder")
    images: Count | None = key(None, "how many ImageNet images to use")
    epochs: Count | None = key(None, "how many epochs Figure 2's runs have")
    seeds: Count | None = key(None, "how many seeds Figure 2 averages over")


@dataclass(kw_only=True)
class FigureDataKeys(Options):
    prefix = "dataset."

    root: Path | None = key(None, "the default of both cifar10_root and imagenet_root")
    train_size: Count | None = key(None, "how many training images Figure 2 uses")
    test_size: Count | None = key(None, "how many test images Figure 2 uses")


def main(call: Invocation) -> int:
    from riskrun.reports import paper
    from riskrun.reports.report import Report
    from riskrun.reports.tables import TextTable
    from riskrun.runs.draft import updating

    keys, dataset = FigureKeys.pick(call.keys), FigureDataKeys.build(call.keys.get("dataset", {}))
    keys.torch_device()  # refuse a missing device before any work is done
    folder, imagenet = keys.output_dir, cache(lambda: _imagenet_losses(keys, dataset))
    # For each figure: the function that draws it, and what it is drawn from.
    makers: dict[str, Callable[[], tuple[Any, ...]]] = {
        "1": lambda: (paper.figure1, *_figure1_runs(keys)),
        "2": lambda: (paper.figure2, _figure2_runs(keys, dataset)),
        "table1": lambda: (paper.table1, imagenet()),
        "3": lambda: (paper.figure3, imagenet()),
        "bounds": lambda: (paper.figure_bounds, TRIALS[keys.scale]),
    }
    made, skipped = [], []
    for name, make in makers.items():
        if name in keys.figure or "all" in keys.figure:
            log.info("\n== figure=%s", name)
            try:
                draw, *material = make()
                with updating(folder) as draft:
                    table = draw(draft, *material)
                Report([TextTable.from_frame(table)]).show()
                made.append(name)
            except MissingData as error:
                log.warning("Skipped figure=%s. %s", name, error)
                skipped.append(name)
    if not made:
        return 2
    about_skipped = f" Skipped for missing data: {', '.join(skipped)}." if skipped else ""
    log.info("\nMade %s in %s.%s", ", ".join(made), folder, about_skipped)
    return 0


def _train(experiment: str, keys: FigureKeys, overrides: dict[str, object]) -> dict[str, Run]:
    """The runs of an experiment at the chosen scale, by name. Finished ones are reused."""
    from riskrun.jobs.sweep import run_experiment
    from riskrun.runs.sweep import find_runs

    name = f"{experiment}_small" if keys.scale == "small" else experiment
    sweep = run_experiment(name, overrides | {"plots": False}, keys.output_dir / "runs")
    return find_runs([sweep.path])


def _figure1_runs(keys: FigureKeys) -> tuple[list[RunSummary], dict[str, Contour]]:
    from riskrun.evaluation.summaries import read_summaries

    runs = _train("figure1", keys, {"device": "cpu"})
    contours = {name: _contour(run) for name, run in runs.items()}
    return read_summaries(runs), contours


def _contour(run: Run) -> Contour:
    from riskrun.reports.run_plots import prediction_contour

    data, model = run.data(), run.model("final")
    contour = prediction_contour(data, lambda points: data.task.predictions(model(points)))
    assert contour is not None  # the blobs have two inputs
    return contour


def _figure2_runs(keys: FigureKeys, dataset: FigureDataKeys) -> list[RunSummary]:
    from riskrun.evaluation.summaries import read_summaries

    overrides: dict[str, object] = {
        "dataset.root": keys.cifar10_root or dataset.root,
        "dataset.train_size": dataset.train_size,
        "dataset.test_size": dataset.test_size,
        "seed": keys.seeds and f"range({keys.seeds})",
        "epochs": keys.epochs,
        "device": keys.device,
        "precision": keys.precision,
    }
    return read_summaries(_train("figure2", keys, overrides))


def _imagenet_losses(keys: FigureKeys, dataset: FigureDataKeys) -> dict[str, ModelLosses]:
    """Each model's losses on the ImageNet validation set, by its name in the figures.

    The paper's five models see images resized to 256 and cropped to 224, as in the paper, and any
    others see their own sizes. Inception was trained at 299, so it is run both ways.
    """
    from riskrun.data import ImageNetVal
    from riskrun.evaluation.pretrained import Lineup, losses_on_images
    from riskrun.reports.paper import IMAGENET_MODELS

    source = ImageNetVal(root=keys.imagenet_root or dataset.root)
    if count := keys.images or (SMALL_IMAGES if keys.scale == "small" else None):
        source = replace(source, test_size=min(count, len(source.listing().refs)))
    losses = {}
    for model in Lineup(models=keys.models or IMAGENET_MODELS, weights=keys.weights).members():
        own_size = Lineup(models=[model.name], weights=[model.weights] if model.weights else None)
        paper_size = replace(own_size, resize=256, crop=224)
        lineups = {model.name: paper_size if model.name in IMAGENET_MODELS else own_size}
        if model.name == "inception_v3":
            lineups["inception_v3 at 299"] = own_size
        for label, lineup in lineups.items():
            losses[label] = losses_on_images(lineup, source, "auto", keys).columns[model.name]
    return losses


COMMAND = Command(__doc__, main, {"keys": [FigureKeys, FigureDataKeys]})
