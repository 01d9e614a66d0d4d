# SHIM
# ruff: noqa
from riskrun.data.images.folder import (
    ImageTable as Sheet,
    find_image_tables as find_sheets,
    new_image_table as new_sheet,
    group_columns,
    table_in,
)
