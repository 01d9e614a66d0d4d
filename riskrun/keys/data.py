# SHIM
# ruff: noqa
from riskrun.data.keys import (
    Decimal,
    Cuts,
    FoldCount,
    CIFAR10_URL,
    ReadKeys,
    SourceKeys,
    FoldKeys,
    GroupKeys,
    PoolKeys,
    ColumnKeys,
    TableKeys,
    PictureKeys,
    ImageKeys,
    MetadataKeys,
    ImageNetKeys,
    Cifar10Keys,
    DATASET_KEYS,
)
