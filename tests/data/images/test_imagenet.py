"""ImageNet's layouts, on made-up files and on real ones."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import loadmat, savemat

import riskrun
from riskrun.data import ImageNetVal
from riskrun.data.images.decoding import ImageTransform, decode_batch
from riskrun.data.images.imagenet import GROUND_TRUTH, KAGGLE, META
from riskrun.data.task import wordnet_ids
from riskrun.errors import InputError, MissingData

LAYOUTS = ["flat", "wordnet", "tar", "kaggle"]
REFERENCE = {"mean": 0.9694, "cvar_0.05": 8.3003, "cvar_0.95": 1.0204}
REFERENCE |= {"hrm_0.3_0.4": 1.2293, "mean_variance_0.5": 3.3926}


def arrange(flat, layout, wnids):
    """A flat folder with its devkit, laid out another way."""
    root, images = Path(layout), sorted((flat / "images").iterdir())
    if layout == "flat":
        return flat
    root.mkdir()
    if layout == "tar":
        with tarfile.open(root / "ILSVRC2012_img_val.tar", "w") as archive:
            for path in reversed(images):
                archive.add(path, path.name)
        with tarfile.open(root / "ILSVRC2012_devkit_t12.tar.gz", "w:gz") as archive:
            archive.add(flat / "devkit", "ILSVRC2012_devkit_t12/data")
        return root
    for path, wnid in zip(images, wnids, strict=True):
        folder = root / (f"val/{wnid}" if layout == "wordnet" else "ILSVRC/Data/CLS-LOC/val")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    (root / "train" / wordnet_ids()[5]).mkdir(parents=True)
    shutil.copy(images[0], root / "train" / wordnet_ids()[5])
    if layout == "kaggle":
        boxes = {
            "ImageId": [p.stem for p in images],
            "PredictionString": [f"{w} 1 2 3 4 " for w in wnids],
        }
        pd.DataFrame(boxes)[::-1].to_csv(root / KAGGLE, index=False)
    return root


@pytest.fixture
def flat():
    """Images 2, 3 and 5, of the classes 7, 999 and 7, under devkit ids that are neither."""
    Path("f/images").mkdir(parents=True)
    Path("f/devkit").mkdir()
    for number in (2, 3, 5):
        Image.new("L", (9, 9), 40 * number).save(f"f/images/ILSVRC2012_val_{number:08}.JPEG")
    synsets = [(1, wordnet_ids()[999]), (2, wordnet_ids()[7]), (3, wordnet_ids()[0])]
    savemat(
        f"f/devkit/{META}",
        {"synsets": np.array(synsets, [("ILSVRC2012_ID", int), ("WNID", object)])},
    )
    Path("f/devkit", GROUND_TRUTH).write_text("3\n2\n1\n3\n2\n")
    return Path("f")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_images_and_labels(flat, layout):
    found = ImageNetVal(
        root=arrange(flat, layout, [wordnet_ids()[k] for k in (7, 999, 7)])
    ).listing()
    assert found.labels.tolist() == [7, 999, 7]
    assert decode_batch(found.refs, ImageTransform(8, 8))[:, 0, 0, 0].tolist() == [80, 120, 200]


@pytest.mark.parametrize("root", ["tar", "tar/ILSVRC2012_img_val.tar"])
@pytest.mark.parametrize("name", ["ILSVRC2012_img_train", "images"])
def test_training_images_beside_the_validation_tar_are_not_used(flat, root, name):
    beside = arrange(flat, "tar", []) / name / wordnet_ids()[5]
    beside.mkdir(parents=True)
    Image.new("L", (9, 9)).save(beside / f"{beside.name}_17.JPEG")
    found = ImageNetVal(root=root).listing()
    assert found.labels.tolist() == [7, 999, 7] and found.uncertified_reason is None
    assert "training images" in ImageNetVal(root=beside.parent).listing().uncertified_reason


def test_incomplete_layouts(flat):
    archive = arrange(flat, "tar", []) / "ILSVRC2012_img_val.tar"
    archive.write_bytes(archive.read_bytes()[:2048])
    shutil.rmtree(flat / "devkit")
    for root, expected in (
        ("tar", "truncated|damaged"),
        (flat, "have no labels"),
        (None, "image-net.org"),
    ):
        with pytest.raises(InputError, match=expected):
            ImageNetVal(root=root).listing()


def test_resnet18_matches_the_reference_in_each_layout(unpack):
    flat = unpack("imagenet-val-300.tar.xz") / "imagenet_val"
    synsets = loadmat(flat / "devkit" / META, squeeze_me=True)["synsets"]
    assert sorted(synsets["WNID"][:1000]) == wordnet_ids()
    try:
        result = riskrun.assess_models(
            ["timm/resnet18.a1_in1k"], ImageNetVal(root=flat), risks=list(REFERENCE)
        )
    except MissingData as error:
        pytest.skip(str(error))
    assert list(result.risks["value"]) == pytest.approx(list(REFERENCE.values()), rel=0.01)
    assert result.table.columns["timm/resnet18.a1_in1k"].accuracy == pytest.approx(0.8033, rel=0.01)
    # The same pixels and labels give the same losses, so one pass of inference serves all.
    first = ImageNetVal(root=flat).listing()
    pixels = decode_batch(first.refs, ImageTransform(32, 32))
    for layout in LAYOUTS[1:]:
        found = ImageNetVal(
            root=arrange(flat, layout, np.take(wordnet_ids(), first.labels))
        ).listing()
        np.testing.assert_array_equal(found.labels, first.labels)
        np.testing.assert_array_equal(decode_batch(found.refs, ImageTransform(32, 32)), pixels)
