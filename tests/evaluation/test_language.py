"""Language models' bits per byte, against transformers' own loss."""

import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import riskrun
from riskrun.data import Texts
from riskrun.errors import InputError
from riskrun.evaluation import pretrained

CONTEXT, START = 32, "<|endoftext|>"
TEXTS = ["NA", 'He said "no", twice.', "Grüße, 世界 🙂", "two\nlines", "007", f"a {START} b", "x"]
ASSESS = "assess dataset=table dataset.path=texts.csv dataset.text=text plots=false"


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def save_tokeniser(transformers, folder, lower=False):
    """A token for each byte."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: k for k, letter in enumerate(letters)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    if lower:
        core.normalizer = normalizers.Lowercase()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token=START)
    wrapped.save_pretrained(folder)


def save_model(transformers, folder, **options):
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": CONTEXT}
    config = transformers.GPT2Config(vocab_size=257, initializer_range=0.5, **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    save_tokeniser(transformers, folder, **options)


def losses(model, texts, **keys):
    pd.DataFrame({"n": range(len(texts)), "text": texts}).to_csv("texts.csv", index=False)
    dataset = Texts(path="texts.csv", text="text")
    result = riskrun.assess_models([model], dataset, risks=["mean"], resamples=100, **keys)
    return result.table.columns[model].losses


@torch.no_grad()
def own_losses(transformers, name, texts, context):
    """One window at a time, without padding, by the model's own loss."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_kernels=False)
    tokeniser, found = transformers.AutoTokenizer.from_pretrained(name), []
    for text in texts:
        ids = [tokeniser.bos_token_id, *tokeniser.encode(text, split_special_tokens=True)]
        ends = [*range(context, len(ids), context // 2), len(ids)]
        total = 0.0
        for done, end in zip([1, *ends], ends, strict=False):
            window = torch.tensor([ids[:end][-context:]])
            labels = window.clone()
            labels[0, : done - end] = -100
            total += float(model(window, labels=labels).loss) * (end - done)
        found.append(total / math.log(2) / len(text.encode()))
    return np.array(found)


@pytest.mark.parametrize(("size", "context"), [(1, None), (32, None), (3, 9)])
def test_short_and_long_texts_are_scored_whole_in_any_batch(transformers, size, context):
    save_model(transformers, "tiny")

    texts = TEXTS + [("word." * 30)[:length] for length in (CONTEXT - 1, CONTEXT, CONTEXT + 1, 150)]
    expected = own_losses(transformers, "tiny", texts, context or CONTEXT)
    found = losses("tiny", texts, chunk_size=size, context=context)
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2"])
def test_real_models_agree_with_transformers(transformers, real_data, name):
    """Like the tests on real data, it is asked for by ``RISKRUN_TEST_DATA``."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(weights := try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} has not been downloaded")
    folder, texts = str(Path(weights).parent), [*TEXTS, "The river rose all night. " * 5 + "End."]
    expected = own_losses(transformers, folder, texts, 24)
    np.testing.assert_allclose(losses(folder, texts, context=24), expected, atol=1e-4, rtol=0)


def test_finished_blocks_are_not_scored_again(transformers, monkeypatch):
    save_model(transformers, "tiny")
    seen, compute = [], pretrained.TextScorer._compute

    def counting(self, texts):
        seen.append(len(texts))
        if len(seen) == 2:
            raise KeyboardInterrupt
        return compute(self, texts)

    monkeypatch.setattr(pretrained, "BLOCK", 4)
    monkeypatch.setattr(pretrained.TextScorer, "_compute", counting)
    with pytest.raises(KeyboardInterrupt):
        losses("tiny", TEXTS)
    first = losses("tiny", TEXTS)
    assert np.array_equal(losses("tiny", TEXTS), first) and seen == [4, 3, 3]
    losses("tiny", ["other", *TEXTS[1:]])
    losses("tiny", TEXTS, context=8)
    assert seen[3:] == [4, 4, 3]
    save_model(transformers, "tiny")
    assert not np.allclose(losses("tiny", TEXTS), first)


def test_the_command_compares_models_within_groups(transformers, cli):
    save_model(transformers, "a")
    save_model(transformers, "b")
    texts = [f"{'Text' if k < 3 else 'text'} number {k**3}" for k in range(90)]
    frame = pd.DataFrame({"text": texts, "kind": ["p", "q"] * 45, "part": [2] * 80 + [0] * 10})
    frame.loc[5, "text"] = ""
    frame.to_csv("texts.csv", index=False)
    keys = "dataset.group=kind dataset.split=part risks=[mean,group_max] resamples=100"
    shown = cli(f"{ASSESS} models=[a,b] {keys} output_dir=out")
    assert "left out 1 row(s) with no text: row 6" in shown.err

    each = pd.read_csv("out/losses.csv")
    assert list(each["id"]) == [*range(1, 6), *range(7, 81)]
    means = each[["a", "b"]].groupby(frame["kind"].to_numpy()[each["id"] - 1]).mean()
    values = pd.read_csv("out/risks.csv").set_index(["risk", "model"])["value"]
    assert values["group_max"].to_dict() == pytest.approx(means.max().to_dict())
    pair = pd.read_csv("out/comparisons.csv").query("risk == 'mean'").iloc[0]
    assert pair["difference"] == pytest.approx(-abs((each["a"] - each["b"]).mean()))
    assert set(pd.read_csv("out/group_comparisons.csv")["group"]) == {"p", "q"}


def test_a_tokeniser_that_drops_part_of_a_text_is_refused(transformers):
    save_model(transformers, "tiny", lower=True)
    with pytest.raises(InputError, match="reads 'a Word' as 'a word'"):
        losses("tiny", ["plain", "a Word"])
    assert len(losses("tiny", ["plain", "a word"])) == 2


def test_models_that_give_no_likelihood_are_refused(transformers):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=257, intermediate_size=16, **sizes)
    for name, kind in (("masked", "BertForMaskedLM"), ("headless", "BertModel")):
        getattr(transformers, kind)(config).save_pretrained(name)
        save_tokeniser(transformers, name)
    Path("empty").mkdir()
    for name, keys, message in (
        ("masked", {}, "sees the tokens that it should predict"),
        ("headless", {}, "lack the weights"),
        ("empty", {}, "Could not load empty as a causal language model"),
        ("masked", {"context": 600}, "takes 512 tokens"),
        ("masked", {"loss": "brier"}, "in bits per byte"),
        ("masked", {"crop": 8}, "crop is for models of images"),
    ):
        with pytest.raises(InputError, match=message):
            losses(name, TEXTS, **keys)


def test_it_says_how_to_install_the_extra(refused, monkeypatch):
    pd.DataFrame({"text": TEXTS, "y": range(7)}).to_csv("texts.csv", index=False)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install '.[transformers]'" in refused(f"{ASSESS} models=[some/model]")
