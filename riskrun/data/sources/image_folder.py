# SHIM
# ruff: noqa
from riskrun.data.images.folder import (
    FolderLayout,
    ImageFolder,
    named_exactly,
    list_by_folders as find_classes,
)
