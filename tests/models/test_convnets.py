"""fastnet and the CIFAR ResNets."""

import numpy as np
import pytest
import torch
from scipy.fft import dctn

from riskrun.data import Task
from riskrun.models.architectures import Fastnet, Resnet
from riskrun.models.convnets import Whitening

TASK = Task([3, 32, 32], [*"abcdefghij"])


@pytest.mark.parametrize(("depth", "count"), [(18, 11_173_962), (20, 269_722), (32, 464_154)])
def test_a_resnet_has_its_published_size(depth, count):
    with torch.device("meta"):
        model = Resnet(depth=depth).create(TASK)
    assert sum(p.numel() for p in model.parameters()) == count


@pytest.mark.parametrize("model", [Fastnet(width=0.1), Resnet(width=0.1), Resnet(depth=20)])
@pytest.mark.parametrize("shape", [[1, 9, 9], [3, 33, 47]])
def test_any_image_that_is_not_refused_fits(model, shape):
    assert model.create(Task(shape, [*"abc"]))(torch.randn(2, *shape)).shape == (2, 3)


def test_whitening_standardises_each_patchs_cosine_transform():
    images = torch.randn(50, 3, 2, 2, generator=torch.Generator().manual_seed(0)).cumsum(3)
    parts = dctn(images.numpy(), axes=(1, 2, 3), norm="ortho").reshape(50, 12)
    parts = (parts - parts.mean(0)) / np.sqrt(parts.var(0) + 5e-4)
    assert Whitening(3)(images).flatten(1) == pytest.approx(np.hstack([parts, -parts]), abs=1e-4)


def test_mirror_averages_both_views_in_evaluation_only():
    plain, mirrored = (Fastnet(width=0.1, mirror=m).create(TASK) for m in (False, True))
    mirrored.load_state_dict(plain.state_dict())
    images = torch.randn(4, 3, 32, 32)
    assert torch.equal(plain(images), mirrored(images))
    views = torch.stack([plain.eval()(images), plain(images.flip(3))])
    assert not torch.allclose(*views, atol=1e-4)
    assert torch.allclose(mirrored.eval()(images), views.mean(0), atol=1e-6)
