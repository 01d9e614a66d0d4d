"""Tiny random networks, saved as their libraries save them."""

import json
from pathlib import Path

import pytest
import torch

_TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def save_resnet(folder, seed=0):
    """A Hugging Face classifier with batch norm, for 32 pixels."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(seed)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[12], depths=[1])
    model = transformers.ResNetForImageClassification(config)
    model.save_pretrained(folder)
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875)
    processor.save_pretrained(folder)
    return processor, lambda x: model.eval().resnet(x).pooler_output.flatten(1)


def save_vit(folder):
    """A classifier, whose file has no weights for the pooler of the bare model."""
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(image_size=32, patch_size=8, **_TINY)
    model = transformers.ViTForImageClassification(config)
    model.save_pretrained(folder)
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    processor.save_pretrained(folder)
    return processor, lambda x: model.eval().vit(x).last_hidden_state[:, 0]


def save_timm(folder):
    timm = pytest.importorskip("timm")
    model = timm.create_model("test_resnet").eval()
    stated = model.pretrained_cfg | {"input_size": [3, 32, 32]}
    Path(folder).mkdir()
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": stated}
    Path(folder, "config.json").write_text(json.dumps(config))
    torch.save(model.state_dict(), Path(folder, "pytorch_model.bin"))
    return lambda x: model.forward_head(model.forward_features(x), pre_logits=True)
