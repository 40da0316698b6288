"""A run as one file for other programs: ONNX, or safetensors with packed codes. docs/export.md describes both."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from plastica.constraints import load_packed, save_packed
from plastica.constraints.packing import coded_weights
from plastica.data import Dataset
from plastica.errors import InputError
from plastica.evaluation.predictions import Predictions
from plastica.model import Model
from plastica.runs import folder, manifest

SUFFIXES = ".onnx", ".safetensors"
TRIAL_SAMPLES = 64


def write(model: Model, path: Path) -> None:
    described = manifest.dumps(model, history=False)
    if path.suffix.lower() == ".onnx":
        from plastica.export import onnx_file

        onnx_file.write(model, path, described)
    else:
        save_packed(model, path, {"plastica": described})


def read(path: Path) -> Model:
    """Return the model in a run folder, or in either kind of export."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return folder.read(path)
    if path.suffix.lower() == ".onnx":
        from plastica.export import onnx_file

        return onnx_file.read(path)
    state = load_packed(path)
    with safetensors.safe_open(path, "pt") as file:
        described = file.metadata().get("plastica")
    if described is None:
        raise InputError(f"{path}: it holds weights but no run; give a file that `plastica export` made")
    return manifest.loads(described, lambda: state, path, Model)


def contents(model: Model) -> dict[str, Any]:
    """Count the values that an export holds as codes and as floats, and name the weights that stay float."""
    coded, state = dict(coded_weights(model)), model.state_dict()
    floats = {name: tensor for name, tensor in state.items() if name not in coded and tensor.is_floating_point()}
    return {
        "coded_weights": sum(state[name].numel() for name in coded),
        "float_values": sum(tensor.numel() for tensor in floats.values()),
        "float_weights": [name for name, tensor in floats.items() if name.endswith("weight") and tensor.ndim > 1],
    }


def compare(model: Model, reloaded: Model, test: Dataset | None) -> dict[str, Any]:
    """Return the reloaded file's scores, and the share of samples on which it predicts as the run does.

    Without `test`, the samples are noise at the training data's scale.
    """
    data = test or Dataset(model.inputs.noise(TRIAL_SAMPLES), source="noise")
    compute = Model.outputs if len(model.classes) else Model.features
    ours, theirs = (np.asarray(compute(each, data)) for each in (model, reloaded))
    if len(model.classes) and model.task.name == "classification":
        same = ours.argmax(1) == theirs.argmax(1)
    else:
        same = np.isclose(theirs, ours, 1e-3, 1e-3 * abs(ours).max())
    facts = {"samples": len(data), "agreement": float(same.mean())}
    return facts | (Predictions.of(model.task, data, theirs).scores if test and len(model.classes) else {})
