"""What differs between the sets of rules for reading and encoding a user's files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    """A run keeps the rules that it was trained by. Each set adds to the one before it."""

    version: int

    @property
    def since_2(self) -> bool:
        return self.version >= 2

    @property
    def since_3(self) -> bool:
        """Whether to apply a change that would alter a table that trained under rules 2."""
        return self.version >= 3

    weighs_rows = keeps_codes = merges_spellings = reads_types = weighs_ids = since_2
    ignores_weightless = scales_depth = follows_crop_mode = weighs_folders = since_2


RULES = {version: Rules(version) for version in (1, 2, 3)}
CURRENT = RULES[3]
