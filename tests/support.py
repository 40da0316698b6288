"""What several test files share."""

import importlib.util

import pytest

from plastica.api import fitting
from plastica.data.job import Job

HAS_ONNX = bool(importlib.util.find_spec("onnxruntime"))
EXPORT = "a.onnx" if HAS_ONNX else "a.safetensors"
needs_onnx = pytest.mark.skipif(not HAS_ONNX, reason="needs onnxruntime")


def fit(start, data, test=None, unlabelled=None, **options):
    return fitting.fit(start, Job(data, unlabelled, test, {}, {}), fitting.Options(**options))
