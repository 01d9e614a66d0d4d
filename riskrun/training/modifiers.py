"""Label smoothing, logit adjustment and the focal loss: the cross-entropy as it is trained on.

Only gradient steps see this loss. Everything that is reported uses the plain cross-entropy.
"""

import torch
from torch import Tensor
from torch.nn import functional

from riskrun.data.examples import Examples
from riskrun.training.settings import Modifiers


class ModifiedLoss:
    """−Σₖ qₖ (1 − pₖ)^focal log pₖ, for the smoothed label q and the adjusted logits' softmax p.

    The classes' shares are those of ``train``, by weight.
    """

    def __init__(self, keys: Modifiers, train: Examples) -> None:
        self._keys = keys
        weights = None if train.weights is None else torch.as_tensor(train.weights)
        sizes = train.targets.cpu().bincount(weights).double()
        # A class without examples gets the largest class's offset. With log 0, no gradient would
        # ever lower its logit.
        offsets = torch.where(sizes > 0, (sizes / sizes.max()).log(), 0)
        self._offsets = (keys.logit_adjustment * offsets).to(train.targets.device)

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        keys, offsets = self._keys, self._offsets.to(logits.dtype)
        offsets = functional.pad(offsets, (0, logits.shape[1] - len(offsets)))
        terms = -(logits + offsets).log_softmax(1)
        if keys.focal:  # below an exponent of 1, the slope at a probability of 1 is infinite
            terms = terms * (-(-terms).expm1()).clamp(min=1e-12) ** keys.focal
        own = terms.gather(1, targets[:, None])[:, 0]
        return own.lerp(terms.mean(1), keys.label_smoothing) if keys.label_smoothing else own
