"""Reviews whose words give their class and their stars away, and a tiny network that reads them."""

import string

import numpy as np
import pandas as pd
import pytest
import torch

MOODS = {"bad": ["awful", "broken", "rude"], "fair": ["okay", "plain"], "good": ["great", "lovely"]}
FILLERS = ["the", "parcel", "was", "really", "very", "today", "shop", "my", "order", "it", "and"]
REVIEWS = "train dataset=table dataset.path=reviews.csv plots=false risks=[mean]"


def reviews(count=240, seed=0):
    """``stars`` is the mood's number plus ``delay``."""
    rng = np.random.default_rng(seed)
    moods, delay = rng.integers(3, size=count), rng.normal(size=count).round(3)
    texts = [
        " ".join(rng.permutation([rng.choice([*MOODS.values()][k]), *rng.choice(FILLERS, 6)]))
        for k in moods
    ]
    stars = (10 + 2 * moods + delay + 0.1 * rng.normal(size=count)).round(3)
    return pd.DataFrame(
        {"review": texts, "delay": delay, "mood": np.array([*MOODS])[moods], "stars": stars}
    )


def save_reviews(*columns, count=240):
    frame = reviews(count)[list(columns)]
    frame.to_csv("reviews.csv", index=False)
    return frame


def save_bert(folder, seed=0):
    """It has a token for each word of the reviews, and for each letter."""
    transformers = pytest.importorskip("transformers")
    words = [*FILLERS, *(word for own in MOODS.values() for word in own)]
    letters = [prefix + letter for letter in string.ascii_lowercase for prefix in ("", "##")]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *letters]
    vocabulary = {token: k for k, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 24}
    sizes["initializer_range"] = 0.15
    config = transformers.BertConfig(
        vocab_size=len(tokens), num_hidden_layers=1, num_attention_heads=2, **sizes
    )
    torch.manual_seed(seed)
    transformers.BertModel(config).save_pretrained(folder)
    return transformers
