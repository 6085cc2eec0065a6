"""The user's choice of device."""

import torch

from ..errors import InputError

Device = str | torch.device


def usable_device(device: Device) -> torch.device:
    try:
        chosen = torch.device(device.strip().lower() if isinstance(device, str) else device)
        torch.zeros(1, device=chosen).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        names = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise InputError(
            f"cannot run on the device '{device}'; this machine has {', '.join(names)}"
        ) from error
    return chosen
