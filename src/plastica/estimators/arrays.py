"""From the arrays that scikit-learn's users pass to data sets."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import _check_sample_weight, check_consistent_length, column_or_1d

from plastica.data import Dataset
from plastica.data.layouts import arrange
from plastica.data.pixels import resized
from plastica.data.signals import Ragged
from plastica.errors import InputError

MAX_MERGED = 10_000
"""Of more samples, repeats are not merged, since that gives up reading them in order."""


def to_numpy(values: Any) -> Any:
    """Return a tensor as a NumPy array, and anything else as it is."""
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def ragged(X: Any, layout: str | None, name: str, shape: tuple[int, ...] | None = None) -> Dataset | None:
    """Return a list of signals of unequal length, or of pictures of other sizes than `shape`; and else None.

    Pictures are resized whole: to `shape`, or to their median size.
    """
    if not isinstance(X, list | tuple) or not all(isinstance(each, np.ndarray | torch.Tensor) for each in X) or not X:
        return None
    axes = len(shape) if shape else len(layout) - 1 + ("C" not in layout) if layout else max(2, X[0].ndim)
    if len({each.shape for each in X}) < 2 and (axes == 2 or not shape):
        return None
    if axes > 2:
        return _resized(
            [arrange(to_numpy(each)[None], layout or ("NHW" if each.ndim == 2 else None))[0] for each in X], name, shape
        )
    rows = [np.atleast_2d(to_numpy(each).T if layout == "NLC" else to_numpy(each)) for each in X]
    for place, row in enumerate(rows):
        if row.shape[:-1] != rows[0].shape[:1] or not row.size or row.dtype.kind not in "biuf":
            raise InputError(
                f"{name}: sample {place} is {row.dtype} of shape {row.shape}, and the first has {rows[0].shape}; "
                'give signals as (channels, time), or grey pictures with layout="NHW"'
            )
    return Dataset(Ragged(rows), source=name)


def _resized(samples: list[np.ndarray], name: str, shape: tuple[int, ...] | None) -> Dataset:
    if len({(len(each), each.ndim, each.dtype) for each in samples}) > 1 or (shape and samples[0].ndim != len(shape)):
        raise InputError(f"{name}: its samples differ in their channels, axes or number type; make those alike")
    size = (
        shape[1:] if shape else tuple(np.median([each.shape[1:] for each in samples], 0).round().astype(int).tolist())
    )
    return Dataset(np.stack([resized(each, size, stretch=True) for each in samples]), source=name)


def grouped(data: Dataset, groups: Any) -> Dataset:
    if groups is None:
        return data
    check_consistent_length(data.samples, groups := column_or_1d(to_numpy(groups)))
    if missing := [row for row, group in enumerate(groups.tolist()) if group is None or group != group]:
        raise InputError(f"groups: sample {missing[0]} has {groups[missing[0]]}; give every sample a group")
    return replace(data, groups=groups.astype(str) if groups.dtype == object else groups)


def weighted(data: Dataset, sample_weight: Any) -> Dataset:
    """Return `data` with its weights, in a form in which a weight of n and n repeats of a sample are the same.

    Samples of weight 0 are dropped. If any other is not 1, repeats are merged and the samples are sorted by content.
    """
    if sample_weight is not None:
        weights = _check_sample_weight(to_numpy(sample_weight), np.empty(len(data)), ensure_non_negative=True)
        if not weights.any():
            raise InputError("every sample weight is zero; give some sample a positive weight")
        data = replace(data, weights=weights.astype(float)).subset(weights > 0)
    if len(data) > MAX_MERGED or (data.weights is None and len(np.unique(data.digests)) == len(data)):
        return data
    columns: Any = (
        data.digests,
        *data.required_labels().reshape(len(data), -1).T,
        *[data.groups] * (data.groups is not None),
    )
    codes = np.stack([np.unique(column, return_inverse=True)[1] for column in columns], 1)
    _, first, inverse = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(inverse, data.weights).astype(float)
    return data if (weights == 1).all() and len(first) == len(data) else replace(data.subset(first), weights=weights)
