"""Which of a network's parameters are its head's, as ``head_lr`` needs to know."""

from torch import nn

from riskrun.errors import InputError


def head_parameters(model: nn.Module) -> set[nn.Parameter]:
    """A model may say so itself, by ``head_parameters()``. Otherwise its last layer is its head."""
    if callable(own := getattr(model, "head_parameters", None)):
        return set(own())
    if callable(classifier := getattr(model, "get_classifier", None)):  # timm's
        found = classifier()
        return set(nn.ModuleList(found if isinstance(found, tuple) else [found]).parameters())
    if layers := [part for part in model.modules() if isinstance(part, nn.Linear | nn.Conv2d)]:
        return set(layers[-1].parameters())
    raise InputError(
        f"head_lr needs a head, and {type(model).__name__} has no linear layer. Give it a method "
        "head_parameters(), or leave out head_lr."
    )
