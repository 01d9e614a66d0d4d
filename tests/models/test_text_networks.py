"""Networks for text, against the outputs of transformers and sentence-transformers."""

import json
import math
import shutil
import string
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from text_support import FILLERS, save_bert

import riskrun
from riskrun.data import Task, Texts
from riskrun.data.text_inputs import pack
from riskrun.errors import InputError
from riskrun.models import Zoo
from riskrun.runs.parts import load_backbone

transformers = pytest.importorskip("transformers")

TEXTS = ["The Parcel was VERY late today", "my order", "it", "the shop was very " * 12 + "late"]
TEXT = Task([0], ["a", "b", "c"], texts=1)
BERT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 32}
BERT |= {"intermediate_size": 16, "initializer_range": 0.3, "pad_token_id": 1}
LLAMA = BERT | {"num_key_value_heads": 2, "head_dim": 8}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "vocab_size": 384}
T5 |= {"decoder_start_token_id": 0}
VISION = {"hidden_size": 8, "intermediate_size": 8}
#: By model type: its configuration, and the most tokens that it can take if that is few.
MODELS = {
    "xlnet": ({"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16, "vocab_size": 32}, None),
    "gpt2": (BERT, None),
    "fnet": (BERT, None),
    "roberta": (BERT | {"max_position_embeddings": 20}, 18),
    "mpt": ({"d_model": 16, "n_heads": 2, "n_layers": 1, "max_seq_len": 20, "vocab_size": 32}, 20),
    "t5": (T5, None),
    "gemma3": (
        {
            "text_config": LLAMA | {"max_position_embeddings": 20},
            "vision_config": VISION | {"num_hidden_layers": 1, "num_attention_heads": 1},
        },
        20,
    ),
    "qwen3_5": (
        {
            "text_config": LLAMA | {"layer_types": ["full_attention"], "head_dim": 32},
            "vision_config": VISION | {"depth": 1, "num_heads": 1, "out_hidden_size": 16},
        },
        None,
    ),
}


def save_tokeniser(folder, **options):
    """It has a token for each of a few words in lower case, and adds none to a text."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["<s>", "<pad>", "<unk>", "late", *FILLERS]
    core = Tokenizer(models.WordLevel({word: k for k, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    options = {"bos_token": "<s>", "pad_token": "<pad>", "unk_token": "<unk>"} | options
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **options).save_pretrained(folder)


def save(kind, auto_class, **keys):
    """Saves a model in ``net``. T5 gets ByT5's tokeniser, and the others pad on the left."""
    config = transformers.AutoConfig.for_model(kind, **MODELS[kind][0], **keys)
    model = getattr(transformers, auto_class).from_config(config).eval()
    model.save_pretrained("net")
    if kind == "t5":
        transformers.ByT5Tokenizer().save_pretrained("net")
    elif kind == "qwen3_5":  # transformers takes any tokeniser beside this model for Qwen's
        letters = {letter: k for k, letter in enumerate(["<s>", "Ġ", *string.ascii_lowercase])}
        special = dict.fromkeys(["bos_token", "eos_token", "pad_token", "unk_token"], "<s>")
        transformers.Qwen2Tokenizer(vocab=letters, merges=[], **special).save_pretrained("net")
    else:
        save_tokeniser("net", padding_side="left")
    return model


@torch.no_grad()
def each_alone(model, limit, texts=TEXTS):
    tokeniser = transformers.AutoTokenizer.from_pretrained("net")
    options = {"truncation": True, "max_length": limit or 512, "return_tensors": "pt"}
    return [model(input_ids=tokeniser(text, **options)["input_ids"]) for text in texts]


def backbone(folder="net"):
    return load_backbone(str(Path(folder).resolve()), TEXT)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", MODELS)
def test_a_classifier_gives_each_text_the_logits_that_it_has_alone(kind):
    theirs = save(kind, "AutoModelForSequenceClassification", num_labels=3)
    expected = torch.cat([found.logits for found in each_alone(theirs, MODELS[kind][1])])
    zoo = Zoo(name="net")
    torch.save(zoo.create(TEXT).state_dict(), "model.pt")
    shutil.rmtree("net")
    ours = zoo.skeleton(TEXT)
    ours.load_state_dict(torch.load("model.pt", weights_only=True))
    assert_close(ours.eval()(pack(TEXTS)), expected)
    ours.train()(pack(TEXTS)).sum().backward()
    assert ours.tokeniser.state["pad_side"] == {"xlnet": "left", "fnet": None}.get(kind, "right")


@pytest.mark.parametrize("kind", MODELS)
def test_a_backbone_gives_each_text_the_mean_state_that_it_has_alone(kind):
    theirs = save(kind, "AutoModelForTextEncoding" if kind == "t5" else "AutoModel")
    states = [found.last_hidden_state for found in each_alone(theirs, MODELS[kind][1])]
    assert_close(backbone()(pack(TEXTS)), torch.cat([own.mean(1) for own in states]))


def test_a_text_that_is_too_short_for_the_network_is_padded_whatever_its_neighbours():
    sizes = {key: value for key, value in BERT.items() if key != "vocab_size"}
    transformers.CanineModel(transformers.CanineConfig(**sizes)).save_pretrained("net")
    transformers.CanineTokenizer().save_pretrained("net")
    ours = backbone()
    assert_close(ours(pack(["", *TEXTS]))[:1], ours(pack([""])))


def test_a_model_without_its_tokenisers_files_is_refused():
    transformers.T5EncoderModel(transformers.T5Config(**T5)).save_pretrained("net")
    with pytest.raises(InputError, match="has no tokeniser"):
        backbone()


def test_a_text_is_cut_on_the_tokenisers_own_side():
    theirs = save("roberta", "AutoModel")
    save_tokeniser("net", truncation_side="left")
    (found,) = each_alone(theirs, 18, TEXTS[-1:])
    assert_close(backbone()(pack(TEXTS[-1:])), found.last_hidden_state.mean(1))


@pytest.mark.parametrize("kind", ["roberta", "mpt", "gemma3", "qwen3_5"])
def test_a_language_model_scores_a_long_text_in_windows_that_it_can_take(kind):
    theirs = save(
        kind, "AutoModelForCausalLM", **({"is_decoder": True} if kind == "roberta" else {})
    )
    texts, context = TEXTS[1:], MODELS[kind][1] or 2048
    pd.DataFrame({"n": range(3), "text": texts}).to_csv("texts.csv", index=False)
    dataset = Texts(path="texts.csv", text="text")
    result = riskrun.assess_models(["net"], dataset, risks=["mean"], resamples=100)

    tokeniser, expected = transformers.AutoTokenizer.from_pretrained("net"), []
    for text in texts:
        ids, nats = [0, *tokeniser.encode(text)], 0.0
        ends = [*range(context, len(ids), context // 2), len(ids)]
        for done, end in zip([1, *ends], ends, strict=False):
            window = torch.tensor([ids[:end][-context:]])
            labels = window.clone()
            labels[0, : done - end] = -100
            nats += theirs(input_ids=window, labels=labels).loss.item() * (end - done)
        expected.append(nats / math.log(2) / len(text))
    np.testing.assert_allclose(result.table.columns["net"].losses, expected, atol=1e-4)


# sentence-transformers


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("sentence_transformers")


def save_sentence_model(library, pooling="mean", dense=False, **keys):
    """It takes 600 tokens, and its tokeniser knows no capitals."""
    from sentence_transformers.sentence_transformer import modules

    config = transformers.BertConfig(**BERT, max_position_embeddings=600)
    transformers.BertModel(config).save_pretrained("encoder")
    save_tokeniser("encoder", padding_side="right")
    steps = [modules.Transformer("encoder", model_kwargs={"use_kernels": False})]
    steps += [modules.Pooling(16, pooling)]
    steps += [modules.Dense(16, 6), modules.Normalize()] if dense else []
    library.SentenceTransformer(modules=steps, device="cpu", **keys).save("net", None, False)


def edit_json(path, **keys):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | keys))


def assert_agrees(library):
    texts, options = [*TEXTS, "the shop " * 270 + "was late " * 40], {"use_kernels": False}
    theirs = library.SentenceTransformer("net", device="cpu", model_kwargs=options)
    assert_close(backbone()(pack(texts)), torch.from_numpy(theirs.encode(texts)))


@pytest.mark.parametrize(
    "keys",
    [
        {"pooling": ("lasttoken", "weightedmean", "mean_sqrt_len_tokens", "max", "cls", "mean")},
        {"dense": True, "truncate_dim": 4},
        {"prompts": {"query": "my order "}, "default_prompt_name": "query"},
    ],
    ids=["poolings", "dense", "prompt"],
)
def test_embeddings_are_those_of_sentence_transformers_up_to_the_models_own_length(library, keys):
    save_sentence_model(library, **keys)
    assert_agrees(library)


def test_the_settings_of_older_sentence_models_are_followed_and_enter_the_cache_key(library):
    save_sentence_model(library)
    keys = {backbone().key}
    edit_json("net/tokenizer_config.json", model_max_length=8)
    for settings in ({"max_seq_length": 30}, {"max_seq_length": 30, "do_lower_case": True}):
        Path("net/sentence_bert_config.json").write_text(json.dumps(settings))
        assert_agrees(library)
        keys.add(backbone().key)
    assert len(keys) == 3


def write_modules(folder, *kinds):
    steps = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]
    Path(folder, "modules.json").write_text(json.dumps(steps))


def test_a_step_that_is_unknown_is_refused():
    save_bert("net")
    write_modules("net", "Transformer", "LSTM")
    with pytest.raises(InputError, match="uses the module LSTM"):
        backbone()


def test_offline_a_file_counts_as_absent_only_if_the_cache_says_so(monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    cached, commit = Path("hub/models--some--model"), "0" * 40
    save_bert(snapshot := cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    with pytest.raises(InputError, match="whether backbone=some/model has a file modules.json"):
        load_backbone("some/model", TEXT)

    (absent := cached / ".no_exist" / commit).mkdir(parents=True)
    (absent / "modules.json").touch()
    assert load_backbone("some/model", TEXT).key == backbone(snapshot).key
