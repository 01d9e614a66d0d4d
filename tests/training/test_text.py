"""Training on free text: n-grams, a frozen network, and fine-tuning."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_union
from text_support import REVIEWS, reviews, save_bert, save_reviews

import riskrun
from riskrun.data import TableSource, Task
from riskrun.data.text_inputs import pack
from riskrun.errors import InputError
from riskrun.models import text
from riskrun.models.blend import TextDesign
from riskrun.models.text import Vocabulary, count_ngrams
from riskrun.runs.parts import load_backbone
from riskrun.training.blend import linear

MOOD = f"{REVIEWS} dataset.target=mood dataset.text=review"
STARS = f"{REVIEWS} dataset.target=stars dataset.text=review"


@pytest.fixture
def short_fits(monkeypatch, small_members):
    monkeypatch.setattr(linear, "TEXT_STEPS", 12)
    monkeypatch.setattr(linear, "TUNING_ROWS", 1)


def accuracy_on_new(run):
    new = reviews(60, seed=1)
    return (riskrun.load(run).predict(new)["prediction"] == new["mood"]).mean()


def final(run, split="test"):
    metrics = pd.read_csv(f"{run}/metrics.csv")
    return metrics[metrics["split"] == split].iloc[-1]


def tf_idf(texts):
    counts = count_ngrams(texts)
    return Vocabulary.fit(counts, 10**6).tf_idf(counts)


def test_ngrams_ignore_case_curled_quotation_marks_and_the_kind_of_space():
    counts = count_ngrams(['I can\'t "pay"', "i CAN’T\u00a0“pay”", "I can pay"])
    assert not (counts[0] != counts[1]).nnz and (counts[0] != counts[2]).nnz


def test_ngrams_agree_with_scikit_learns_tf_idf():
    texts, common = reviews(50)["review"].str.title().tolist(), {"min_df": 2, "sublinear_tf": True}
    theirs = make_union(
        TfidfVectorizer(ngram_range=(1, 2), **common),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **common),
    ).fit_transform(texts)
    ours = tf_idf(texts)
    np.testing.assert_allclose((ours @ ours.T).toarray(), (theirs @ theirs.T).toarray(), atol=1e-5)


def test_the_sparse_linear_models_agree_with_scikit_learn():
    frame, mass = reviews(80), torch.linspace(0.5, 1.5, 80)
    ngrams = tf_idf(frame["review"])
    design, start = TextDesign(ngrams, torch.zeros(80, 1), 0), torch.zeros(ngrams.shape[1] + 1, 1)
    values, is_good = torch.tensor(frame["delay"]).float(), torch.tensor(frame["mood"] == "good")

    ours = linear.fit_sparse(design, values[:, None], mass, linear.squared_error, 2.0, start)
    theirs = Ridge(2.0, fit_intercept=False, tol=1e-8).fit(ngrams, values, mass.numpy())
    np.testing.assert_allclose(ours[:-1, 0], theirs.coef_, atol=5e-3)

    ours = linear.fit_sparse(design, is_good.long(), mass, linear.logistic_loss, 0.5, start)
    theirs = LogisticRegression(C=2, fit_intercept=False, tol=1e-8).fit(ngrams, is_good, mass)
    np.testing.assert_allclose(ours[:-1, 0], theirs.coef_[0], atol=5e-3)


@pytest.mark.parametrize(
    "model", ["epochs=30", "optimizer=exact weight_decay=0.01", "model=trees epochs=3"]
)
def test_any_head_learns_from_text_alone(cli, model):
    save_reviews("review", "mood")
    cli(f"{MOOD} {model} output_dir=run")
    assert accuracy_on_new("run") > 0.9
    assert pd.read_csv("run/worst.csv")["review"].str.count(" ").eq(6).all()


def test_a_blend_on_text_is_calibrated_controlled_and_assessed(cli, short_fits):
    save_reviews("review", "mood", count=500)
    reviews(100, seed=2).to_csv("later.csv", index=False)
    cli(f"{MOOD} model=auto model.folds=2 dataset.val_fraction=0.2 output_dir=run")
    assert "ngrams" in set(pd.read_csv("run/members.csv")["member"])
    cli("calibrate run objective=cvar alpha=0.5 plots=false output_dir=calibrated")
    cli("control calibrated rule=abstain limit=0.1 output_dir=safe")
    assert accuracy_on_new("safe") > 0.95
    cli("assess run data=later.csv loss=zero_one risks=[mean] plots=false output_dir=later")
    assert pd.read_csv("later/risks.csv")["value"].max() < 0.05


def test_text_beside_other_columns_predicts_as_it_was_evaluated(cli, small_members):
    frame = save_reviews("review", "delay", "stars")
    members = "model.members=[ngrams,text_trees,log_text_trees]"
    cli(f"{STARS} model=auto model.folds=3 {members} output_dir=run")
    assert final("run")["mean"] < 0.15  # the text's part has a variance of 2.7, and delay's 1

    saved, predictor = np.load("run/losses.npz"), riskrun.load("run")
    test = frame.iloc[saved["test_ids"] - 1]
    errors = predictor.predict(test)["prediction"] - test["stars"].to_numpy()
    np.testing.assert_allclose(errors**2, saved["test"], atol=1e-4)
    one = predictor.predict({"review": "", "delay": 0.0})
    assert 8 < one["prediction"].item() < 16


def test_text_members_gain_nothing_out_of_fold_on_noise(short_fits):
    """Each text has a word of its own and one neighbour's, by which a leak would be memorised."""
    rng = np.random.default_rng(0)
    texts = [f"w{k}x w{k + 1}x and so on" for k in range(300)]
    pd.DataFrame({"text": texts, "y": rng.normal(size=300)}).to_csv("noise.csv", index=False)
    source = TableSource(path="noise.csv", target="y", text="text", test_fraction=0)
    model = riskrun.models.Auto(members=["ngrams", "text_trees"], folds=3)
    losses = riskrun.train(model, source, risks=["mean"]).losses["train"]
    assert losses.mean() > 0.95 * pd.read_csv("noise.csv")["y"].var()


def test_a_run_from_another_keeps_its_ngrams_when_it_is_resumed(cli):
    save_reviews("review", "mood")
    cli(f"{MOOD} epochs=2 output_dir=first")
    reviews(100, seed=3)[["review", "mood"]].to_csv("reviews.csv", index=False)
    later = f"{MOOD} init=first schedule=constant"
    cli(f"{later} epochs=2 output_dir=whole")
    cli(f"{later} epochs=1 output_dir=parts")
    cli("resume parts epochs=2")
    assert final("parts").equals(final("whole"))


def test_too_much_text_is_refused_and_max_tokens_cuts_it(cli, monkeypatch):
    frame = reviews()[["review", "mood"]]
    frame.assign(review="a b " + frame["review"]).to_csv("reviews.csv", index=False)
    monkeypatch.setattr(text, "MAX_CHARACTERS", 2000)
    assert "the limit for n-grams is 2,000" in cli(MOOD, code=2).err
    cli(f"{MOOD} epochs=20 dataset.max_tokens=2 output_dir=run")
    assert final("run")["accuracy"] < 0.6


@pytest.mark.parametrize("pooling", [None, "cls_token", "max_tokens"])
def test_embeddings_follow_the_models_own_pooling_whatever_the_padding(pooling):
    transformers = save_bert("bert")
    if pooling:
        steps = [
            {"type": f"sentence_transformers.models.{n}", "path": n}
            for n in ("Pooling", "Normalize")
        ]
        Path("bert/modules.json").write_text(json.dumps(steps))
        Path("bert/Pooling").mkdir()
        Path("bert/Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    texts = ["great", "", "the parcel was very rude today", "okay " * 40, "a [SEP] b"]
    ours = load_backbone(str(Path("bert").resolve()), Task([0], texts=1))(pack(texts))

    model = transformers.AutoModel.from_pretrained("bert", use_kernels=False)
    tokeniser = transformers.AutoTokenizer.from_pretrained("bert", split_special_tokens=True)
    for own_text, found in zip(texts, ours, strict=True):
        tokens = tokeniser(own_text, truncation=True, max_length=24, return_tensors="pt")
        states = model(**tokens).last_hidden_state[0].detach()
        own = {None: states.mean(0), "cls_token": states[0], "max_tokens": states.amax(0)}[pooling]
        torch.testing.assert_close(found, own / own.norm() if pooling else own, atol=1e-5, rtol=0)


def test_a_backbones_embeddings_are_cached_and_its_weights_are_checked(cli, short_fits):
    save_bert("bert")
    save_reviews("review", "delay", "mood")
    said = cli(f"{MOOD} backbone=bert optimizer=exact weight_decay=0.01 output_dir=run").out
    assert "Those of 0 of the 240" in said and accuracy_on_new("run") > 0.7
    said = cli(f"{MOOD} backbone=bert model=auto model.members=[ngrams] output_dir=blend").out
    assert "Those of 240 of the 240" in said and accuracy_on_new("blend") > 0.9
    assert "model=auto usually" not in said

    save_bert("bert", seed=1)
    with pytest.raises(InputError, match="The backbone has changed"):
        riskrun.load("run")


def test_a_fine_tuned_run_needs_no_file_of_its_model(cli):
    save_bert("bert")
    save_reviews("review", "delay", "mood")
    steps = "lr=0.002 batch_size=12 warmup=0 schedule=constant"
    tuned = f"{MOOD} experiment=finetune model.name=bert {steps}"
    assert "so it leaves out delay" in cli(f"{tuned} epochs=6 output_dir=whole").err
    cli(f"{tuned} epochs=2 output_dir=parts")
    shutil.rmtree("bert")

    cli("resume parts epochs=6")
    assert final("parts").equals(final("whole"))
    new = reviews(60, seed=1)
    new[["review"]].to_csv("new.csv", index=False)
    cli("predict parts input=new.csv output_dir=new")
    assert (pd.read_csv("new/predictions.csv")["prediction"] == new["mood"]).mean() > 0.9

    cli(f"{MOOD} backbone=whole epochs=20 output_dir=refitted")
    assert accuracy_on_new("refitted") > 0.9


def fine_tune_briefly(cli):
    save_bert("bert")
    frame = save_reviews("review", "delay", "mood", "stars", count=80)
    cli(f"{MOOD} experiment=finetune model.name=bert epochs=1 output_dir=tuned")
    return frame


def test_a_backbones_texts_are_not_held_out_beside_other_columns_or_targets(cli):
    frame = fine_tune_briefly(cli)
    head = f"{STARS} backbone=tuned epochs=1 loss_bound=100"
    assert "the run that is this one's backbone" in cli(f"{head} dataset.seed=1 output_dir=a").err
    assert np.isinf(pd.read_csv("a/intervals.csv")["upper"]).all()
    cli(f"{head} output_dir=same_split")
    assert np.isfinite(pd.read_csv("same_split/intervals.csv")["upper"]).all()

    frame.to_csv("old.csv", index=False)
    reviews(80, seed=2).to_csv("reviews.csv", index=False)
    cli(f"{head} output_dir=other_rows")
    assert np.isfinite(pd.read_csv("other_rows/intervals.csv")["upper"]).all()
    said = cli("assess other_rows data=old.csv plots=false output_dir=assessed").out
    assert "64 of the 80 rows of data= were used" in " ".join(said.split())


def test_max_tokens_is_followed_or_refused_by_a_run_that_builds_on_another(cli):
    fine_tune_briefly(cli)
    whole, cut = (
        load_backbone(str(Path("tuned").resolve()), Task([0], texts=1, max_tokens=most))
        for most in (None, 4)
    )
    torch.testing.assert_close(cut(pack(["the parcel was rude"])), whole(pack(["the parcel"])))
    assert cut.key != whole.key
    assert "takes 4 to 24" in cli(f"{MOOD} backbone=tuned dataset.max_tokens=25", code=2).err
    later = f"{MOOD} experiment=finetune model.name=bert init=tuned dataset.max_tokens=4"
    assert "has dataset.max_tokens=null" in cli(later, code=2).err


@pytest.mark.cuda
@pytest.mark.parametrize(
    "model",
    [
        "model=auto model.members=[ngrams] model.folds=2 backbone=bert",
        "model=zoo model.name=bert epochs=1",
    ],
)
def test_text_on_a_gpu_predicts_as_on_the_cpu(cli, model, short_fits):
    save_bert("bert")
    frame = save_reviews("review", "delay", "stars", count=40)
    cli(f"{STARS} {model} device=cuda output_dir=run")
    found = [riskrun.load("run", device=d).predict(frame)["prediction"] for d in ("cpu", "cuda")]
    np.testing.assert_allclose(*found, atol=1e-2)
