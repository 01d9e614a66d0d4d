"""What differs between the two sets of rules for reading and encoding a user's files."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Rules:
    """Runs of format 1 keep the rules that they were trained by, which have none of these."""

    #: A first row may be data whatever it holds, and only what cannot be data is left out.
    weighs_rows: bool = True
    #: Ids and codes keep their exact text, and ``NA`` may be one.
    keeps_codes: bool = True
    #: Categories that differ only by case, spacing or a final full stop are one.
    merges_spellings: bool = True
    #: Dates and booleans are types of their own, and not just text.
    reads_types: bool = True
    #: A counter is an id wherever it starts, and ``air_quality_index`` is none.
    weighs_ids: bool = True
    #: Rows of weight 0 have no part in the encoding.
    ignores_weightless: bool = True
    #: Images of more than 8 bits are scaled by the training images' range.
    scales_depth: bool = True
    #: A pretrained model's own way to squash or pad an image is followed.
    follows_crop_mode: bool = True
    #: Classes have one order on every system, and ``train_set`` is a split.
    weighs_folders: bool = True


RULES = {1: Rules(*(False for _ in fields(Rules))), 2: Rules()}
CURRENT = RULES[2]
