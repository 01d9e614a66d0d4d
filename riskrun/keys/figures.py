"""The keys of ``figures``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from riskrun.options import Count, Hardware, Options, key


@dataclass(kw_only=True)
class FigureKeys(Hardware):
    chunk_size: Count = key(32, "the most images that go through a pretrained model at once")
    figure: list[Literal["1", "2", "table1", "3", "bounds", "all"]] = key(
        ["all"], "1, 2, 3, table1, bounds, or several", literal=True
    )
    scale: Literal["small", "paper"] = key("small", "small or paper")
    output_dir: Path = key(Path("outputs/figures"), "where the figures and their runs are kept")
    cifar10_root: Path | None = key(None, "by default, CIFAR-10 is downloaded")
    imagenet_root: Path | None = key(None, "the ImageNet validation set")
    models: list[str] | None = key(
        None, "for Table 1 and Figure 3; by default the paper's five", literal=True
    )
    weights: list[Path] | None = key(None, "local files for those models, or their folder")
    images: Count | None = key(None, "how many ImageNet images to use")
    epochs: Count | None = key(None, "of Figure 2")
    seeds: Count | None = key(None, "of Figure 2")


@dataclass(kw_only=True)
class FigureData(Options):
    prefix = "dataset."

    root: Path | None = key(None, "stands for either root that is not set")
    train_size: Count | None = key(None, "of Figure 2")
    test_size: Count | None = key(None, "of Figure 2")
