"""A frozen pretrained model as a layer."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica.errors import InputError, extra
from plastica.files import digest

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""ImageNet's, which such models expect to have been taken out."""
SAMPLES_AT_ONCE = 8


def revision_of(name: str, wanted: str | None) -> str:
    """Return the commit of a model on the hub, or a digest of a folder's weights, which must be any `wanted`."""
    if not Path(name).is_dir():
        with _loading(name):
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(name, "config.json", revision=wanted)).parent.name
    found = hashlib.sha256("".join(map(digest, sorted(Path(name).glob("*.safetensors")))).encode()).hexdigest()[:16]
    if wanted not in (None, found):
        raise InputError(f"{name}: its weights are not those that the run was fitted with; restore them, or fit again")
    return found


@contextmanager
def _loading(name: str) -> Iterator[None]:
    with extra("pretrained"):
        try:
            yield
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{name}: it cannot be loaded ({cause:.200}); name a model in safetensors") from error


@cache
def _load(name: str, revision: str) -> Any:
    with _loading(name):
        from transformers import AutoModel

        model = AutoModel.from_pretrained(
            name, revision=revision, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        )
    if model.main_input_name != "pixel_values":
        raise InputError(f"{name}: it is not a model of pictures; name one such as facebook/dinov2-small")
    return model.eval().requires_grad_(False)


class Pretrained(nn.Module):
    """A transformer's class token and its mean patch token, or the mean of a convolutional model's last map.

    The weights stay where they are, on the hub or in a folder. Pictures are resized whole to a square of that `size`.
    """

    offset: Tensor
    gain: Tensor

    def __init__(self, channels: int, name: str, revision: str | None = None, size: int = 224) -> None:
        super().__init__()
        self.name, self.revision, self.size = name, revision_of(name, revision), size
        self.register_buffer("offset", torch.zeros(channels, 1, 1))
        self.register_buffer("gain", torch.ones(channels, 1, 1))
        self.parts = {"pretrained": self(torch.zeros(1, channels, 1, 1)).shape[1]}
        self.mixes = {"whole": {"pretrained": 1.0}}

    def undo_normalisation(self, mean: Tensor, deviation: Tensor, peak: Tensor) -> None:
        """Learn how to bring the network's input back to a range of 0 to 1."""
        self.offset.copy_(mean.mean((1, 2), keepdim=True) / peak.clamp_min(1e-30))
        self.gain.copy_(deviation / peak.clamp_min(1e-30))

    def forward(self, x: Tensor) -> Tensor:
        x = F.interpolate(
            x * self.gain + self.offset,
            (self.size, self.size),
            mode="bilinear",
            antialias=x.shape[2] * x.shape[3] > self.size**2,
        )
        x = x if x.shape[1] == len(MEAN) else x.mean(1, keepdim=True)
        x = (x - x.new_tensor(MEAN)[:, None, None]) / x.new_tensor(DEVIATION)[:, None, None]
        model = _load(self.name, self.revision).to(x.device)
        parts = [x] if torch.compiler.is_compiling() else x.split(SAMPLES_AT_ONCE)
        states = torch.cat([model(pixel_values=part).last_hidden_state for part in parts])
        return states.mean((2, 3)) if states.ndim == 4 else torch.cat([states[:, 0], states[:, 1:].mean(1)], 1)
