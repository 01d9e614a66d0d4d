"""Dropout whose mask belongs to the example, not to its position in a batch."""

from torch import Tensor, nn

from riskrun.data.randomness import keyed_uniform


class KeyedDropout(nn.Dropout):
    """Gives the same masks in any chunking and on any number of workers.

    The trainer sets ``examples`` to a key and the batch's example indices before each forward
    pass. Outside the trainer this is stock dropout.
    """

    examples: tuple[int, Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.examples is None:
            return super().forward(input)
        return input * self._mask(input) / (1 - self.p)

    def _mask(self, like: Tensor) -> Tensor:
        assert self.examples is not None
        key, index = self.examples
        draws = keyed_uniform(key, index.to(like.device), like[0].numel())
        return (draws >= self.p).view(like.shape)
