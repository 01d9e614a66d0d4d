"""The ways in which formats 1 and 2 read files, beyond what the released folders show."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import houses, make_images

import riskrun
from riskrun.data import ImageFolder, TableSource
from riskrun.runs.migration import resumed_source


def as_in(version, source):
    """``source`` as a run of this format reads it."""
    return resumed_source({"dataset": {"stored_format": version}}, source)


@pytest.mark.parametrize("version", [1, 2, None])
def test_python_resumes_a_run_as_it_began(version):
    houses().to_csv("t.csv", index=False)
    keys = {"risks": [], "plots": False, "schedule": "constant", "output_dir": "r"}
    source = TableSource(path="t.csv", target="price")
    riskrun.train("linear", as_in(version, source), epochs=1, **keys)
    result = riskrun.train("linear", source, epochs=2, resume=True, **keys)
    assert result.metrics["epoch"].max() == 2
    saved = Path("r/config.yaml").read_text("utf-8")
    assert f"stored_format: {version}" in saved if version else "stored_format" not in saved


def test_format_1_keeps_the_upper_bits_of_deep_images():
    for name, value in (("dim", 900), ("bright", 4000)):
        Path("d", name).mkdir(parents=True)
        for k in range(5):
            Image.fromarray(np.full((8, 8), value + k, np.uint16)).save(f"d/{name}/{k}.png")
    train = as_in(1, ImageFolder(root="d", image_size=8)).load().splits["train"]
    assert train.inputs.pixels.max() == 4000 >> 8


def test_format_1_knows_splits_only_by_their_exact_names():
    make_images(Path("d/train_set"), ["a", "b", "c"], 1, 8)
    make_images(Path("d/Test Images"), ["a", "b"], 1, 9)
    assert as_in(1, ImageFolder(root="d")).listing().classes == ["Test Images", "train_set"]


def test_format_1_orders_classes_as_the_system_does(monkeypatch):
    make_images(Path("d"), ["Zebra", "ant"], 1, 8)
    monkeypatch.setattr(type(Path()), "__lt__", lambda a, b: str(a).lower() < str(b).lower())
    assert as_in(1, ImageFolder(root="d")).listing().classes == ["ant", "Zebra"]


def test_format_2_leaves_out_a_test_split_that_lies_a_level_down():
    make_images(Path("d/train"), ["a", "b"], 1, 8)
    make_images(Path("d/test/test"), ["a", "b"], 1, 9)
    assert list(as_in(2, ImageFolder(root="d")).listing().parts) == ["train"]
