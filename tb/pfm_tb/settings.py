"""What the runner tells the tests that it starts inside a simulator."""

import os
from dataclasses import dataclass

from pfm_spec.device import Device
from pfm_spec.presets import DEFAULT_PRESET
from pfm_tb.devices import find_device


@dataclass(frozen=True)
class Settings:
    device: Device
    seed: int = 0

    @classmethod
    def current(cls) -> "Settings":
        """From ``PFM_DEVICE`` (as ``--device``) and ``PFM_SEED``, which a Makefile flow can set too."""
        device = find_device(os.environ.get("PFM_DEVICE", DEFAULT_PRESET))
        return cls(device, int(os.environ.get("PFM_SEED", 0)))
