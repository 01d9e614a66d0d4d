"""A table's columns on one scale, for the members that are not trees."""

import math

import torch
from torch import Tensor


def fit_scaling(rows: Tensor, limit: float = 3.0) -> dict[str, Tensor]:
    """Medians and robust scales, so that an outlier squashes no column. Values stay in ±``limit``.

    ``flagged`` numbers the columns with missing values, and ``graded`` those with over two values.
    """
    sample = rows[:: math.ceil(len(rows) / 20_000)]
    levels = torch.tensor([0.0, 0.1, 0.5, 0.9, 1.0])
    least, low, centre, high, most = sample.nanquantile(levels, 0).nan_to_num(0)
    two_valued = ((sample == least) | (sample == most) | sample.isnan()).all(0)
    deviation = (sample - centre).square().nanmean(0).sqrt().nan_to_num(0)
    scale = torch.where(high > low, (high - low) / 2.5, deviation)
    scale = torch.where(two_valued, most - least, scale)
    return {
        "limit": torch.tensor(limit),
        "centre": centre,
        "scale": torch.where(scale > 0, scale, torch.inf),
        "flagged": rows.isnan().any(0).nonzero()[:, 0],
        "graded": (~two_valued).nonzero()[:, 0],
    }


def scaled(inputs: Tensor, scaling: dict[str, Tensor]) -> Tensor:
    """Each column centred, scaled and softly clipped, then the indicators of missing values."""
    rows = inputs.detach().cpu().reshape(len(inputs), -1).float()
    values = ((rows - scaling["centre"]) / scaling["scale"]).nan_to_num(0)
    farthest = 1e4 if scaling["limit"].isfinite() else 1e7  # so that squares stay computable
    values = values.clamp(-farthest, farthest)
    clipped = values * torch.rsqrt(1 + (values / scaling["limit"]) ** 2)
    return torch.cat([clipped, rows[:, scaling["flagged"]].isnan().float()], 1)
