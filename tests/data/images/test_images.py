"""Decoding, augmentation, and ``dataset=image_folder``."""

import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import assert_same_run, image_data, make_images
from torchvision import transforms

import riskrun
from riskrun.data import ImageFolder
from riskrun.data.images import decoding
from riskrun.data.images.decoding import ImageRef, ImageTransform, as_pixels, decode, find_depth
from riskrun.data.images.inputs import StoredImages, StreamedImages, augment
from riskrun.data.randomness import keyed_uniform
from riskrun.errors import InputError
from riskrun.runs.migration import resumed_source

TRAIN = "train dataset=image_folder dataset.image_size=16 model=mlp batch_size=8 risks=[mean]"


@pytest.mark.parametrize("size", [(61, 40), (37, 90)])
def test_preprocessing_equals_torchvisions(size):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8))
    image.save("x.png")
    own = ImageTransform(27, 24)
    steps = [transforms.Resize(27), transforms.CenterCrop(24), transforms.ToTensor()]
    expected = transforms.Compose([*steps, transforms.Normalize(own.mean, own.std)])(image)
    images = StreamedImages(refs=[ImageRef("x", "x.png")], preprocess=own)
    torch.testing.assert_close(images.fetch(torch.tensor([0]))[0], expected)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"), ("I;16", "PNG")],
)
def test_unusual_images_load_whatever_their_name(mode, kind):
    grey = Image.new("RGB", (9, 9), (102,) * 3)
    (Image.new(mode, (9, 9), 102 << 8) if mode == "I;16" else grey.convert(mode)).save(
        "x.JPEG", kind
    )
    np.testing.assert_allclose(decode(ImageRef("x", "x.JPEG"), ImageTransform(8, 8)), 102, atol=2)


def test_a_transparent_background_is_white_and_a_float_image_is_scaled():
    Image.new("RGBA", (9, 9), (0, 0, 0, 0)).save("clear.png")
    Image.new("F", (9, 9), 0.4).save("float.tif")
    greys = [
        decode(ImageRef("x", name), ImageTransform(8, 8)).mean()
        for name in ("clear.png", "float.tif")
    ]
    assert greys == [255, 102]


def test_batched_augmentation_equals_pad_crop_and_flip():
    pixels = image_data(50).splits["train"].inputs.pixels
    draws = keyed_uniform(1, torch.arange(50), 3)
    padded = torch.nn.functional.pad(pixels.permute(0, 3, 1, 2), (4,) * 4, mode="reflect")
    for got, image, (y, x, mirror) in zip(
        augment(pixels, draws, True, True), padded, draws, strict=True
    ):
        cut = image[:, int(9 * y) :, int(9 * x) :][:, :32, :32]
        assert torch.equal(got.permute(2, 0, 1), cut.flip(2) if mirror < 0.5 else cut)


def test_keyed_draws_are_uniform_independent_and_tied_to_the_example():
    draws = keyed_uniform(7, torch.arange(20_000), 4)
    assert (torch.histc(draws, 10, 0, 1) / 8000 - 1).abs().max() < 0.05
    both = torch.cat([draws, keyed_uniform(8, torch.arange(20_000), 4)], 1)
    assert (both.T.corrcoef() - torch.eye(8)).abs().max() < 0.03
    assert torch.equal(keyed_uniform(7, torch.tensor([19, 3]), 4), draws[[19, 3]])


def test_streaming_gives_the_same_run(cli, photos):
    for name, gigabytes, kind in (("held", 1, StoredImages), ("streamed", 0, StreamedImages)):
        assert isinstance(
            ImageFolder(root=photos, image_size=8, memory_gb=gigabytes)
            .load()
            .splits["test"]
            .inputs,
            kind,
        )
        keys = f"dataset.memory_gb={gigabytes} dataset.crop=true dataset.flip=true chunk_size=5"
        cli(f"{TRAIN} dataset.root={photos} {keys} epochs=2 plots=false output_dir={name}")
    assert_same_run("held", "streamed")


def test_train_and_test_folders_to_predictions_and_the_worst_pictures(cli, photos):
    shutil.copytree(photos, "d/train")
    shutil.copytree(photos / "red", "d/val/red")
    Path("d/train/red/._0.png").write_bytes(b"a resource fork")
    Path("d/train/red/notes.txt").touch()
    assert (
        "notes.txt" in cli(f"{TRAIN} dataset.root=d dataset.infer=false epochs=4 output_dir=r").err
    )
    assert pd.read_csv("r/metrics.csv")["accuracy"].iloc[-1] == 1
    assert (
        pd.read_csv("r/worst.csv").query("split == 'test'")["id"].str.startswith("val/red/").all()
    )
    assert Path("r/plots/worst.png").exists()
    cli(f"predict r input={photos} output_dir=p")
    predicted = pd.read_csv("p/predictions.csv")
    assert (
        len(predicted) == 42
        and (predicted["file"].str.partition("/")[0] == predicted["prediction"]).all()
    )


def test_bad_folders(refused, photos):
    shutil.copytree(photos, "d")
    Path("d/red/3.png").write_bytes(Path("d/red/3.png").read_bytes()[:300])
    assert "red/3.png" in refused(f"{TRAIN} dataset.root=d")
    Path("d/empty").mkdir()
    for name in ("part_1", "part_2"):
        shutil.copytree(photos, f"e/{name}")
    causes = {"d/red": "at least two", None: "Set dataset.root", "d": "holds no images"}
    for root, cause in (causes | {"e": "look like splits"}).items():
        with pytest.raises(InputError, match=cause):
            ImageFolder(root=root).load()


def shaded(root, dim, bright, dtype, suffix="tif", **options):
    rng = np.random.default_rng(0)
    for name, (low, high) in (("dim", dim), ("bright", bright)):
        Path(root, name).mkdir(parents=True)
        for number in range(6):
            values = rng.uniform(low, high, (8, 8)).astype(dtype)
            Image.fromarray(values).save(f"{root}/{name}/{number}.{suffix}", **options)


@pytest.mark.parametrize(
    ("dim", "bright", "dtype", "suffix"),
    [
        ((20, 70), (170, 220), np.uint16, "tif"),
        ((100, 900), (3000, 4000), np.uint16, "png"),
        ((-1000, -700), (200, 400), np.int32, "tif"),
        ((1e6, 2e6), (8e6, 9e6), np.int32, "tif"),
        ((290, 291), (299, 300), np.float32, "tif"),
        ((-2e-4, -1e-4), (5e-4, 6e-4), np.float32, "tif"),
    ],
)
def test_deep_images_are_scaled_by_one_rule(dim, bright, dtype, suffix):
    shaded("d", dim, bright, dtype, suffix)
    for split in ImageFolder(root="d", image_size=8).load().splits.values():
        greys = split.inputs.pixels.float().mean((1, 2, 3))
        assert (greys[split.targets == 0] > 170).all() and (greys[split.targets == 1] < 70).all()


def test_the_scale_is_saved_with_the_run():
    shaded("d", (100, 900), (3000, 4000), np.uint16, "png")
    source = ImageFolder(root="d", image_size=8)
    riskrun.train("linear", source, epochs=5, risks=[], plots=False, output_dir="r")
    model = riskrun.load("r")
    for name in ("dim", "bright"):  # a scale of each folder's own would make the two alike
        assert set(model.predict(f"d/{name}")["prediction"]) == {name}
    assert model.predict(np.full((8, 8), 500, np.uint16))["prediction"][0] == "dim"


def test_deep_images_are_refused_by_a_model_that_has_no_scale(refused):
    shaded("d", (10, 60), (180, 250), np.uint8, "png")
    shaded("deep", (100, 900), (3000, 4000), np.uint16, "png")
    source, keys = ImageFolder(root="d", image_size=8), {"epochs": 5, "risks": [], "plots": False}
    riskrun.train("linear", source, output_dir="r", **keys)
    for command in ("predict r input=deep", "assess r data=deep"):
        assert "Convert them to 8 bits" in refused(command)
    stored = resumed_source({"dataset": {"stored_format": 3}}, source)
    riskrun.train("linear", stored, output_dir="old", **keys)
    assert set(riskrun.predict("old", "deep")["prediction"]) == {"dim", "bright"}


def write_tiff(path, values, compressed):
    """Pillow writes neither 16-bit colour nor the other byte order."""
    order, (height, width), bands = values.dtype.str[0], values.shape[:2], values[0, 0].size
    data = zlib.compress(values.tobytes()) if compressed else values.tobytes()
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if compressed else 1}
    tags |= {262: 2 if bands == 3 else 1, 273: 8, 277: bands, 279: len(data)}
    tags |= {339: " uif".index(values.dtype.kind)}
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()]
    Path(path).write_bytes(
        head + data + struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)
    )


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bands"), [("<u2", (3,)), (">u2", (3,)), (">i2", ()), (">i4", ()), (">f4", ())]
)
def test_deep_colour_and_either_byte_order(dtype, bands, compressed):
    values = np.random.default_rng(0).integers(0, 1021, (8, 8, *bands))
    write_tiff("x.tif", values.astype(dtype), compressed)
    preprocess, expected = ImageTransform(8, 8, depth=[0, 1020]), values.reshape(8, 8, -1) / 4
    assert find_depth([ImageRef("x.tif", "x.tif")])[1] == values.max()
    with Image.open("x.tif") as image:
        for _ in range(2):
            assert np.abs(as_pixels(image, preprocess) - expected).max() <= 0.5


def test_a_few_wild_pixels_do_not_flatten_the_others():
    values = np.random.default_rng(0).uniform(10, 20, (5, 30, 30))
    values[0, 0, :2] = -9999, np.nan
    assert decoding.find_range(values) == pytest.approx([10, 20], abs=0.1)


def test_images_that_decode_alike_get_a_warning(caplog):
    for number in range(8):
        image = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
        image.putpixel((number, 2), (255,) * 4)
        Path(f"d/{number % 2}").mkdir(parents=True, exist_ok=True)
        image.save(f"d/{number % 2}/{number}.png")
    ImageFolder(root="d", image_size=8).load()
    assert "All 8 images are identical and blank" in caplog.text


def test_folder_names(caplog):
    make_images(Path("d/train_set"), ["Zebra", "ant", "bee"], 5, 8)
    make_images(Path("d/Test Images"), ["Zebra", "ant"], 3, 9)
    data = ImageFolder(root="d", image_size=8).load()
    assert data.task.classes == ["Zebra", "ant", "bee"]
    assert [len(split) for split in data.splits.values()] == [15, 6]

    make_images(Path("vehicles"), ["car", "train"], 2, 8)
    assert ImageFolder(root="vehicles").listing().classes == ["car", "train"]

    make_images(Path("flat/train"), ["a", "b"], 5, 8)
    make_images(Path("flat"), ["test"], 1, 9)
    assert sum(map(len, ImageFolder(root="flat", image_size=8).load().splits.values())) == 10
    assert "not in class folders" in caplog.text


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("img_train/img_train", "img_test/img_test"),
        ("train/images", "test/images"),
        ("train", "test/test"),
        ("archive/pets/train/train", "archive/pets/valid"),
    ],
)
def test_folders_that_unpacking_leaves_are_passed_through(train, test):
    make_images(Path("d", train), ["a", "b"], 5, 8)
    make_images(Path("d", test), ["a", "b"], 3, 9)
    found = ImageFolder(root="d").listing()
    assert found.classes == ["a", "b"] and list(map(len, found.parts.values())) == [10, 6]


def test_classes_have_one_order_where_paths_ignore_case(monkeypatch):
    make_images(Path("d"), ["Zebra", "ant"], 1, 8)
    monkeypatch.setattr(type(Path()), "__lt__", lambda a, b: str(a).lower() < str(b).lower())
    assert ImageFolder(root="d").listing().classes == ["Zebra", "ant"]
