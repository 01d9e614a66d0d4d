"""``fit_head``: fine-tuning starts from the best linear model of the frozen features."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import assert_same_run
from text_support import REVIEWS, reviews, save_bert, save_reviews
from torch import nn

import riskrun
from riskrun.data import TableSource, Task
from riskrun.data.text_inputs import pack
from riskrun.errors import InputError
from riskrun.models.architectures import Zoo
from riskrun.runs.parts import load_backbone

TUNED = f"{REVIEWS} dataset.target=mood dataset.text=review model=zoo model.name=bert"


def save_sentence_model():
    save_bert("bert")
    steps = [{"type": "sentence_transformers.models.Pooling", "path": "pooling"}]
    Path("bert/modules.json").write_text(json.dumps(steps))
    Path("bert/pooling").mkdir()
    Path("bert/pooling/config.json").write_text(json.dumps({"pooling_mode": "mean"}))
    save_reviews("review", "mood")


@pytest.mark.cuda
def test_a_sentence_model_starts_as_a_probe_of_its_frozen_embeddings(cli):
    save_sentence_model()
    cli(f"{TUNED} epochs=0 device=cuda output_dir=fitted")
    cli(f"{TUNED} epochs=0 fit_head=false output_dir=random")
    fitted, random = (pd.read_csv(f"{run}/metrics.csv").iloc[-1] for run in ("fitted", "random"))
    assert fitted["accuracy"] > 0.8 and random["accuracy"] < 0.5

    texts, model = pack(reviews(5)["review"].tolist()), riskrun.load("fitted", device="cpu").module
    frozen = load_backbone(str(Path("bert").resolve()), Task([0], texts=1))
    torch.testing.assert_close(model(texts), model.head(frozen(texts)), atol=1e-4, rtol=1e-4)
    assert riskrun.load("random").module.network.classifier.out_features == 3


def test_fine_tuning_on_text_smooths_the_labels_unless_told_otherwise(cli):
    save_sentence_model()
    for name, smoothing in (("default", "null"), ("smooth", 0.1), ("plain", 0)):
        cli(f"{TUNED} epochs=1 loss.label_smoothing={smoothing} output_dir={name}")
    assert_same_run("default", "smooth")
    assert Path("plain/metrics.csv").read_text() != Path("smooth/metrics.csv").read_text()
    cli("assess plain smooth plots=false")


def test_it_resumes_in_python_without_the_models_files():
    save_sentence_model()
    data = TableSource(path="reviews.csv", target="mood", text="review")
    keys = {"warmup": 0.0, "schedule": "constant", "plots": False, "risks": ["mean"]}
    whole = riskrun.train(Zoo(name="bert"), data, epochs=2, **keys)
    riskrun.train(Zoo(name="bert"), data, epochs=1, output_dir="run", **keys)
    shutil.rmtree("bert")
    parts = riskrun.train(Zoo(name="bert"), data, epochs=2, output_dir="run", resume=True, **keys)
    assert parts.metrics.equals(whole.metrics)


def test_a_regressions_head_is_the_least_squares_fit():
    x, model = torch.randn(300, 3), nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
    features = model[:2](x).detach()
    y = 40 + features @ torch.tensor([5.0, -3.0, 1.0]) + 0.01 * torch.randn(300)
    found = riskrun.train(model, (x, y), fit_head=True, epochs=0)
    design = np.c_[features, np.ones(300)]
    least = np.linalg.lstsq(design, y.numpy())[1][0] / 300
    assert found.losses["train"].mean() == pytest.approx(least, rel=0.02)


@pytest.mark.parametrize(("outputs", "bias"), [(1, True), (2, True), (2, False)])
def test_a_classifiers_head_reaches_the_bayes_rule(outputs, bias):
    y = torch.arange(1000) % 2
    x = torch.randn(1000, 3) * torch.tensor([1.0, 1.0, 0.01]) + 10
    x[:, 0] += 3 * y
    found = riskrun.train(nn.Linear(3, outputs, bias), (x, y), fit_head=True, epochs=0)
    bayes = ((x[:, 0] > 11.5) == y).double().mean().item()
    assert found.metrics["accuracy"][0] == pytest.approx(bayes, abs=0.01)


def test_a_head_that_cannot_be_fitted_is_refused_or_left_alone():
    x, y = torch.randn(40, 3), torch.arange(40) % 2
    model = nn.Sequential(nn.Linear(3, 2), nn.LogSoftmax(1))
    with pytest.raises(InputError, match="ends with a linear layer"):
        riskrun.train(model, (x, y), fit_head=True)
    before = model[0].weight.clone()
    riskrun.train(model[0], (x, y), fit_head="auto", epochs=0)  # it is not pretrained
    assert model[0].weight.equal(before)
