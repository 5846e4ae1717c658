"""Choosing where the network runs."""

import os

import torch

from semiparse_models.errors import InputError

if hasattr(os, "register_at_fork"):
    # PyTorch's threads do not survive a fork, and a child that called on them would hang.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def usable_device(name: str | torch.device | None) -> torch.device:
    """The device of that name, or for `None` a CUDA device if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except Exception:  # An absent device raises one of four kinds of error, by its type.
        found = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        others = (
            [f"{found.type}:{index}" for index in range(torch.accelerator.device_count())] if found else []
        )
        raise InputError(
            f"the device {str(name)!r} is not available: PyTorch finds {', '.join(['cpu', *others])} here"
        ) from None
    return device
