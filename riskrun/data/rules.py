"""The sets of rules for reading and encoding a user's files. A run keeps those it was trained by.

Format 1's way with tables is in :mod:`riskrun.data.format1`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    """Each set adds to the one before it. ``docs/upgrading.md`` lists what."""

    version: int

    @property
    def since_2(self) -> bool:
        return self.version >= 2

    @property
    def since_3(self) -> bool:
        """Whether to apply a correction that alters a table that trained under rules 2."""
        return self.version >= 3

    #: Rows of weight 0 have no part in the encoding.
    ignores_weightless = since_2
    #: Images of more than 8 bits are scaled by the training images' range.
    scales_depth = since_2
    #: A pretrained model's own way to squash or pad an image is followed.
    follows_crop_mode = since_2
    #: Classes have one order on every system, and ``train_set`` is a split.
    weighs_folders = since_2


RULES = {version: Rules(version) for version in (1, 2, 3)}
CURRENT = RULES[3]
