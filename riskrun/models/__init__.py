"""Models: the modules that a run fits and saves. Fitting them is the job of ``riskrun.training``.

This package exports the built-in models, each as a set of keys that builds an ``nn.Module``.
"""

from riskrun.models.architectures import (
    MLP,
    VGG16,
    Architecture,
    Auto,
    Fastnet,
    Linear,
    Logistic,
    Resnet,
    Trees,
    Zoo,
)

__all__ = [
    "MLP",
    "VGG16",
    "Architecture",
    "Auto",
    "Fastnet",
    "Linear",
    "Logistic",
    "Resnet",
    "Trees",
    "Zoo",
]
