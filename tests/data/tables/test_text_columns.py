"""``dataset.text``: which columns are text, and what a split makes of them."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from text_support import REVIEWS, reviews, save_reviews

from riskrun.data import TableSource
from riskrun.data.text_inputs import pack, unpack

ODD = ["NA", "", 'He said "no", twice.', "Grüße, 世界 🙂", "two\nlines", "007", "=1+1"]


def load(path="reviews.csv", **keys):
    return TableSource(path=path, target="mood", text="review", **keys).load()


def test_texts_survive_packing():
    texts = [*ODD, "\x00"]
    assert unpack(pack(texts), 2).ravel().tolist() == texts


def test_texts_are_read_as_written_however_the_file_was_saved():
    frame = reviews(70)[["review", "mood"]]
    frame.loc[: len(ODD) - 1, "review"] = ODD
    text = frame.to_csv(index=False)
    saved = {
        "plain.csv": text.encode(),
        "windows.csv": text.replace("\n", "\r\n").encode("utf-16"),
        "mac.csv": unicodedata.normalize("NFD", text).encode(),
        "lines.jsonl": frame.to_json(orient="records", lines=True).encode(),
    }
    for name, raw in saved.items():
        with open(name, "wb") as file:  # noqa: PTH123
            file.write(raw)
        texts = load(name, test_fraction=0).splits["train"].inputs.texts
        assert texts[:, 0].tolist() == frame["review"].tolist(), name


def test_free_text_that_is_left_out_gets_a_warning_with_the_key(cli, refused):
    frame = reviews()[["review", "delay", "mood"]].assign(code=[f"a{k}x" for k in range(240)])
    frame.to_csv("reviews.csv", index=False)
    said = cli(REVIEWS, "dataset.target=mood", "epochs=1").err
    assert "free text: review. To use them, set 'dataset.text=[review]'" in said
    assert "look like ids: code." in said

    save_reviews("review", "mood")
    assert "To use its free text, set 'dataset.text=[review]'" in refused(
        REVIEWS, "dataset.target=mood"
    )


def test_free_text_that_repeats_enough_to_be_categories_is_pointed_out(caplog):
    frame = reviews()[["review", "mood"]]
    frame.loc[:60, "review"] = "no comment was left"
    frame.to_csv("reviews.csv", index=False)
    TableSource(path="reviews.csv", target="mood").load()
    assert "its words are not read: review. To read them, set 'dataset.text=" in caplog.text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["dataset.text=mood"], "another key drops or makes the target"),
        (["dataset.text=reveiw"], "no column 'reveiw', which dataset.text names"),
        (["dataset.text=nothing"], "column 'nothing' is empty"),
        (["dataset.max_tokens=9"], "dataset.max_tokens cuts the texts of dataset.text"),
        (["dataset.text=review", "backbone=resnet18"], "is for images, and this dataset has texts"),
        (["dataset.text=review", "model=zoo"], "resnet18 is not a text model"),
    ],
)
def test_mistakes_are_named(cli, words, cause):
    reviews(40).assign(nothing="").to_csv("reviews.csv", index=False)
    assert cause in cli(REVIEWS, "dataset.target=mood", *words, code=2).err


def test_copied_texts_void_the_certificate_and_common_phrases_do_not():
    frame = reviews(600)[["review", "mood"]]
    pd.concat([frame, frame]).to_csv("copied.csv", index=False)
    data = load("copied.csv")
    train, test = data.splits.values()
    assert "copies" in data.dependent["test"] and len(train) + len(test) == 1200
    assert not set(train.ids % 600) & set(test.ids % 600)

    frame.loc[:200, "review"] = np.resize(["thanks", "ok", "no comment"], 201)
    frame.to_csv("common.csv", index=False)
    assert not load("common.csv").dependent
