"""Where the work runs."""

import torch

from plastica.errors import InputError


def usable(device: str) -> str:
    """`device`, once a tensor has been there and back."""
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"the device {device!r} cannot be used ({str(error).splitlines()[0]:.80}); use cpu") from error
    return device
