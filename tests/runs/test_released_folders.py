"""Folders that releases wrote give the numbers that commit 89eced8 gave for them.

Each ``expected.json`` holds, for each folder, some commands and columns of the files that they
write. Intervals and verdicts may improve, so none is frozen. Never regenerate any of it.

``format3`` comes from commit 89eced8. The others hold files that later releases read in another
way, so their numbers are right only if the migration keeps the old way to read them.

``format3_text``, from commit 89eced8:

- ``sentences``: its backbone's dense layer and ``do_lower_case`` are ignored, and a text is cut at
  512 tokens. ``xlnet``: it was fine-tuned with padding on the right.

``format2_rules``, from commit 8a2cadd:

- ``columns`` and ``sweep_unfinished``: ``visit`` (a counter with gaps) and ``X`` are no ids;
  ``sales_to_date`` and ``votes_candidate`` are dates; ``1e-2%`` is 0.01 and ``--5`` is -5; quotes,
  dashes and invisible marks tell categories apart; and each ``age`` is a group.
- ``long``: its categories are not pooled, although they make over 50 million numbers.
- ``test_in_test`` and ``images_in_test``: the wrapped test folder is left out.

``format1_rules``, from commit fc95237:

- ``columns``: a last row that starts with ``Max`` is left out; dates and booleans are text, zip
  codes are amounts, spellings stay apart, and ``2.10`` is ``2.1``; a counter from 100 is an input,
  and ``quality_index`` an id; rows of weight 0 count in the encoding.
- ``header``: a first row that looks like data is the header, and its repeat is left out.
- ``parquet``: every number is a float, and other cells are text as pandas prints them.
- ``deep``: 16-bit images keep their upper 8 bits. ``squash``: timm's crop mode is not followed.
- ``train_set`` and ``seg_test``: these names are no splits.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from riskrun.runs.defaults import dataset_defaults
from riskrun.training.settings import Settings

RELEASED = Path(__file__).parent.parent / "released"
# Another processor rounds float32 arithmetic differently.
CLOSE = {"rtol": 5e-4, "atol": 5e-5}
STEPS = {
    f"{release}/{folder}/{name}": step
    for release in ("format1_rules", "format2_rules", "format3", "format3_text")
    for folder, steps in json.loads((RELEASED / release / "expected.json").read_bytes()).items()
    for name, step in steps.items()
}


def register_squashing_network():
    """``timm/tiny_squash``, as every published network with that crop mode is too large to keep."""
    timm = pytest.importorskip("timm")
    stated = {"input_size": (3, 32, 32), "crop_mode": "squash", "crop_pct": 1.0, "num_classes": 2}

    def tiny_squash(pretrained=False, **keys):
        shape = {"img_size": 32, "patch_size": 4, "embed_dim": 6, "depth": 1, "num_heads": 1}
        return timm.models.VisionTransformer(num_classes=2, **shape)

    if not timm.is_model("tiny_squash"):
        # timm looks for a model's settings in the module that defines it.
        globals()["default_cfgs"] = timm.models.generate_default_cfgs({"tiny_squash": stated})
        timm.models.register_model(tiny_squash)


def former_defaults(command):
    """The changelog's upgrade steps, for commands whose defaults have changed.

    ``train init=RUN`` did not inherit that run's settings. ``assess`` kept the seen rows of
    ``data``, which in one case is the run's own folder of images.
    """
    given = dict(word.split("=", 1) for word in command.split() if "=" in word)
    if given.get("data") == "inputs/sets":
        return ["keep_seen=true"]
    if "init" not in given:
        return []
    kind = yaml.safe_load(Path(given["init"], "config.yaml").read_bytes())["dataset"]["kind"]
    keys = Settings(select=None, keep_rows=True).plain() | dataset_defaults(kind)
    keys["objective"] = "mean"
    names = keys.keys() - {*given, "backbone", *Settings.pick(keys).idle_keys()}
    return [f"{name}={'null' if keys[name] is None else keys[name]}" for name in sorted(names)]


@pytest.mark.parametrize("name", STEPS)
def test_a_released_folder_gives_the_same_numbers(cli, name):
    release, folder, _ = name.split("/")
    if folder == "backbone" or release == "format3_text":
        pytest.importorskip("transformers")
    if folder == "squash":
        register_squashing_network()
    for part in ("inputs", folder):
        shutil.copytree(RELEASED / release / part, part)

    for command in STEPS[name]["commands"]:
        cli(command, *former_defaults(command))

    for file, columns in STEPS[name]["files"].items():
        found, expected = pd.read_csv(file)[list(columns)], pd.DataFrame(columns)
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, obj=file, **CLOSE)
