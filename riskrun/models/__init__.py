"""Models. Each architecture is a set of keys that builds an ``nn.Module`` for a task."""

from riskrun.models.architecture import Architecture
from riskrun.models.dense import MLP, Linear, Logistic
from riskrun.models.tabular import Auto, Trees
from riskrun.models.vgg import VGG16
from riskrun.models.zoo import Zoo

ARCHITECTURES: dict[str, type[Architecture]] = {
    "auto": Auto,
    "trees": Trees,
    "logistic": Logistic,
    "linear": Linear,
    "mlp": MLP,
    "vgg16": VGG16,
    "zoo": Zoo,
}

__all__ = [
    "ARCHITECTURES",
    "MLP",
    "VGG16",
    "Architecture",
    "Auto",
    "Linear",
    "Logistic",
    "Trees",
    "Zoo",
]
