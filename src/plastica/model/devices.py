"""Where the work runs."""

import torch

from plastica import distributed
from plastica.errors import InputError


def resolve(device: str) -> str:
    """Return `device`, or for "auto" the first of cuda, mps and cpu that this machine has."""
    if device != "auto":
        return device
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def checked(device: str) -> str:
    """Return `device`, once a tensor has been there and back. Under `torchrun`, each process gets its own GPU."""
    device, (place, neighbours) = resolve(device), distributed.local_rank()
    if distributed.world_size() > 1 and device not in ("cpu", "cuda"):
        raise InputError(f"several processes cannot share the device {device!r}; use cpu, or cuda with no number")
    if distributed.world_size() > 1 and device == "cuda":
        if neighbours > torch.cuda.device_count():
            raise InputError(f"there are {neighbours} processes for {torch.cuda.device_count()} GPUs; start fewer")
        torch.cuda.set_device(device := f"cuda:{place}")
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"the device {device!r} cannot be used ({str(error).splitlines()[0]:.80}); use cpu") from error
    return device


def room_for_data(device: torch.device) -> int:
    """Return the bytes that samples may take on `device` for the length of a fit."""
    return 0 if device.type == "cpu" else torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else 2**29
