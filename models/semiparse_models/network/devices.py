"""Chooses and checks the PyTorch device."""

import os

import torch

from semiparse_models.errors import InputError

if hasattr(os, "register_at_fork"):
    # PyTorch's threads do not survive a fork, and a child that used them would hang.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def usable_device(name: str | torch.device | None) -> torch.device:
    """The named device, checked to work. For `None`, CUDA if it is available, or else the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except Exception:  # The exception type depends on the device type.
        accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        others = (
            [f"{accelerator.type}:{index}" for index in range(torch.accelerator.device_count())]
            if accelerator
            else []
        )
        raise InputError(
            f"the device {str(name)!r} is not available: PyTorch finds {', '.join(['cpu', *others])} here"
        ) from None
    return device
