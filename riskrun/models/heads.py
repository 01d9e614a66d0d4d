"""What fine-tuning needs to know of a network: which part is its head, and what rate it bears."""

from torch import nn

from riskrun.errors import InputError


def fine_tuning_rate(model: nn.Module) -> float:
    """For AdamW. Batch normalisation undoes much of a step, so it needs longer ones."""
    has_batch_norm = any(isinstance(part, nn.BatchNorm2d) for part in model.modules())
    return 1e-3 if has_batch_norm else 1e-4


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
