# SHIM
# ruff: noqa
from riskrun.data.images.imagenet import (
    GROUND_TRUTH,
    META,
    KAGGLE,
    _WNID,
    _IMAGE,
    _TRAINING_IMAGE,
    _OTHER_PART,
    _VAL,
    TRAINED_ON,
    _HOW,
    _is_other_part,
    _walk,
    _tar_images,
    flat_images,
    _devkit,
    _wnid_by_number,
    ImageNetVal,
    _from_training,
    by_class_folder,
    by_label_file,
)
from riskrun.data.task import readable_names, wordnet_ids
