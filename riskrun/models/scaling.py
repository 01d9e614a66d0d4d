"""Measures of scale that outliers cannot distort, and a table's columns scaled by them."""

import math

import torch
from torch import Tensor

#: What :func:`fit_scaling` gives, as it is saved with a model.
Scaling = dict[str, Tensor]


def as_rows(values: Tensor) -> Tensor:
    """``[rows, the rest]``. It avoids ``len``, which would fix an exported model's batch size."""
    return values if values.ndim == 2 else values.reshape(values.shape[0], -1)


def median(values: Tensor) -> Tensor:
    """The lower median along the first axis. It is taken on the CPU, to be deterministic."""
    return values.cpu().median(0).values.to(values.device)


def outlier_cap(sizes: Tensor) -> Tensor:
    """The 90th percentile of a vector. It is taken on the CPU, to be deterministic."""
    rank = max(1, len(sizes) * 9 // 10)
    return sizes.cpu().kthvalue(rank).values.to(sizes.device)


def typical_error(errors: Tensor) -> Tensor:
    """The mean absolute value of the nonzero errors, with the largest tenth capped."""
    if not len(sizes := errors[errors != 0].abs()):
        return errors.new_zeros(())
    return sizes.clamp(max=outlier_cap(sizes)).mean()


def fit_scaling(rows: Tensor, limit: float = 3.0, min_rows: int = 1) -> Scaling:
    """Each column's median (``centre``) and robust ``scale``, from ``rows[n, columns]``.

    Scaled values will stay within ±``limit``. ``flagged`` lists the columns with missing values,
    and ``graded`` those with more than two distinct values. The median is a mean of the middle
    ``min_rows``, and fewer missing or known values than that are not flagged.
    """
    sample = rows[:: math.ceil(len(rows) / 20_000)]
    middle = 0.5 + (torch.arange(min_rows) - (min_rows - 1) / 2) / max(len(sample) - 1, min_rows)
    levels = torch.cat([torch.tensor([0.0, 0.1, 0.9, 1.0]), middle])
    quantiles = sample.nanquantile(levels, 0).nan_to_num(0)
    (least, low, high, most), gaps = quantiles[:4], rows.isnan().sum(0)
    centre = quantiles[4:].double().mean(0).float()
    two_valued = ((sample == least) | (sample == most) | sample.isnan()).all(0)
    deviation = (sample - centre).square().nanmean(0).sqrt().nan_to_num(0)
    scale = torch.where(high > low, (high - low) / 2.5, deviation)
    scale = torch.where(two_valued, most - least, scale)
    return {
        "limit": torch.tensor(limit),
        "centre": centre,
        "scale": torch.where(scale > 0, scale, torch.inf),
        "flagged": (gaps.minimum((len(rows) - gaps).clamp(min=1)) >= min_rows).nonzero()[:, 0],
        "graded": (~two_valued).nonzero()[:, 0],
    }


def scaled(inputs: Tensor, scaling: Scaling) -> Tensor:
    """Each column centred, scaled and softly clipped, followed by indicators of missing values."""
    rows = as_rows(inputs.detach().cpu()).float()
    values = (rows - scaling["centre"]) / scaling["scale"]
    farthest = torch.where(scaling["limit"].isfinite(), 1e4, 1e7)  # so that squares do not overflow
    values = values.masked_fill(values.isnan(), 0).clamp(-farthest, farthest)
    clipped = values * torch.rsqrt(1 + (values / scaling["limit"]) ** 2)
    return torch.cat([clipped, rows.index_select(1, scaling["flagged"]).isnan().float()], 1)
