"""The noise of Eq. (7): w ~ N(0, I/d), with d the number of all trainable parameters."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from riskrun.data.randomness import derive

#: On the CPU, each block of this many numbers has a stream of its own, so threads can share them.
BLOCK = 1 << 20


class Noise:
    """Depends on the seed and the step alone, so it is the same on every worker."""

    def __init__(self, parameters: Sequence[Tensor], scale: float, seed: int) -> None:
        sizes = [parameter.numel() for parameter in parameters]
        self._seed, self._std = seed, scale / sum(sizes) ** 0.5
        flat = torch.empty(sum(sizes), device=parameters[0].device)
        self._blocks = flat.split(BLOCK) if flat.is_cpu else (flat,)
        self._generators = [torch.Generator(flat.device) for _ in self._blocks]
        # Each view is laid out like its parameter, which lets the addition run as one kernel.
        self._views = [
            part.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride())
            for part, parameter in zip(flat.split(sizes), parameters, strict=True)
        ]

    def add_to(self, gradients: list[Tensor], step: int) -> None:
        def draw(block: int) -> None:
            generator = self._generators[block].manual_seed(
                derive(self._seed, "noise", step, block)
            )
            self._blocks[block].normal_(generator=generator)

        if len(self._blocks) == 1:
            draw(0)
        else:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                list(pool.map(draw, range(len(self._blocks))))
        torch._foreach_add_(gradients, self._views, alpha=self._std)
