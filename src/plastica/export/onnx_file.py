"""ONNX: stored samples in, probabilities out."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica.constraints import bake
from plastica.constraints.base import Codes
from plastica.constraints.packing import coded_weights
from plastica.errors import InputError, extra
from plastica.files import staged
from plastica.model import Model
from plastica.model.augmentation import BatchRandom
from plastica.model.preprocessing import Stored
from plastica.runs import manifest

with extra("onnx"):
    import onnx
    import onnxruntime
    from onnxscript import opset18

OPSET = 18


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter, which tells of every library that it does not find."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _stable_sort(x: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """Translate a stable sort, which the exporter lacks, to ONNX's TopK, which keeps ties in order."""
    return opset18.TopK(x, opset18.Shape(x, start=dim, end=dim + 1), axis=dim, largest=descending)


def write(model: Model, path: Path, described: str) -> None:
    output = "values" if model.task.name == "regression" else "probabilities"
    # The exporter's optimiser would fold the normalisations into the weights, which would then no longer obey.
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            bake(model).eval(),
            (torch.from_numpy(model.inputs.noise(2)),),
            input_names=["samples"],
            output_names=[output if len(model.classes) else "features", *["novelty"] * bool(model.familiarity)],
            dynamic_shapes=({0: "count"},),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.sort.stable: _stable_sort},
            optimize=False,
            verbose=False,
        )
    proto = program.model_proto  # type: ignore[union-attr]
    for name, (block,) in coded_weights(model):
        _as_integers(proto.graph, name, block)
    # The exporter's notes quote source files with their paths on this machine.
    for item in (proto.graph, *proto.graph.node, *proto.graph.value_info, *proto.graph.initializer, *proto.graph.input):
        del item.metadata_props[:]
    described_classes = json.dumps(model.classes.tolist())
    peak = repr(float(model.inputs.peak))
    onnx.helper.set_model_props(proto, {"plastica": described, "classes": described_classes, "peak": peak})
    with staged(path) as new:
        new.write_bytes(proto.SerializeToString())


def _as_integers(graph: onnx.GraphProto, name: str, block: Codes) -> None:
    """Store a weight as whole numbers times a scale."""
    integers = (block.lowest + block.stride * block.codes).numpy()
    graph.initializer.remove(next(tensor for tensor in graph.initializer if tensor.name == name))
    stored = {
        "integers": integers.astype(np.int8 if abs(integers).max() < 128 else np.int32),
        "scale": np.float32(block.scale),
    }
    graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(stored[part]), f"{name}.{part}") for part in stored
    )
    graph.node.insert(0, onnx.helper.make_node("Mul", [f"{name}.floats", f"{name}.scale"], [name]))
    graph.node.insert(
        0, onnx.helper.make_node("Cast", [f"{name}.integers"], [f"{name}.floats"], to=onnx.TensorProto.FLOAT)
    )


class _Exported(Model):
    """A model that predicts with an exported ONNX file. Its own layers only give it the run's shape."""

    has_layers = False
    session: onnxruntime.InferenceSession

    def _run(self, samples: Stored) -> list[np.ndarray]:
        return self.session.run(None, {"samples": self.inputs.as_stored(np.asarray(samples))})

    def views(self, samples: Stored, mirror: bool, random: BatchRandom | None = None) -> list[Any]:
        if len(self.classes):
            raise InputError("an ONNX classifier gives no features; use the run folder")
        return [torch.from_numpy(self._run(samples)[0])]

    def batch_outputs(self, samples: Stored) -> Tensor:
        outputs, *novelty = self._run(samples)
        return torch.from_numpy(np.column_stack([outputs, *(novelty or [np.zeros(len(outputs))])])).double()


def read(path: Path) -> Model:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        properties = session.get_modelmeta().custom_metadata_map
        described, peak = properties["plastica"], float(properties["peak"])
    # onnxruntime's errors share no base class of their own.
    except Exception as error:
        raise InputError(
            f"{path}: it is damaged, or not made by `plastica export` ({error}); export it again"
        ) from error
    model = manifest.loads(described, None, path, _Exported)
    model.session = session
    model.inputs.peak.fill_(peak)
    return model
