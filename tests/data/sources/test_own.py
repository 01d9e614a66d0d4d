"""A user's own ``Dataset``."""

import pytest
import torch

import riskrun
from riskrun.errors import InputError


def items(changed=None):
    x = torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
    if changed is not None:
        x[changed] += 1
    return [(row, k % 2) for k, row in enumerate(x)]


def train(data, epochs, **keys):
    keys |= {"epochs": epochs, "risks": ["mean"], "plots": False, "output_dir": "r"}
    return riskrun.train(torch.nn.Linear(3, 2), data[:40], test=data[40:], **keys)


@pytest.mark.parametrize("labels", [[[1], [0, 2]], [1, [0, 2]]])
def test_labels_of_unequal_length_get_a_message(labels):
    data = [{"x": torch.ones(3), "labels": labels[k // 5]} for k in range(10)]
    with pytest.raises(InputError, match=r"one shape.* item 5 has \[2\]"):
        riskrun.train(torch.nn.Linear(3, 2), data)
