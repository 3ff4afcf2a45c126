"""How a script is to be run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ordain.model.errors import InputError

if TYPE_CHECKING:
    from ordain.readers.capture.device import Device

MAX_PROCESSES, MAX_RANKS, MAX_DEVICES = 64, 2**17, 64
HUNG = "the job hung, and each rank was ended where it waited"
ARCHES = (80, 86, 89, 90, 100, 103, 120)
_NODE = 8


@dataclass(frozen=True)
class Launch:
    ranks: int | None = None
    rank: int | None = None
    devices: int | None = None
    meta: bool = False
    arch: int | None = None

    def __post_init__(self) -> None:
        if self.arch is not None and self.arch not in ARCHES:
            raise InputError(f"--arch is one of {', '.join(map(str, ARCHES))}, not {self.arch}")
        if self.devices is not None and not 1 <= self.devices <= MAX_DEVICES:
            raise InputError(f"--devices is from 1 to {MAX_DEVICES}, not {self.devices}")
        if self.ranks is None:
            if self.rank is not None:
                raise InputError("--rank needs --ranks, the size of the job")
        elif not 1 <= self.ranks <= MAX_RANKS:
            raise InputError(f"--ranks is from 1 to {MAX_RANKS}, not {self.ranks}")
        elif self.rank is None and self.ranks > MAX_PROCESSES:
            raise InputError(f"over {MAX_PROCESSES} ranks cannot all run; check one of them with --rank 0")
        elif self.rank is not None and not 0 <= self.rank < self.ranks:
            raise InputError(f"--rank is from 0 to {self.ranks - 1}, not {self.rank}")

    @property
    def gpus(self) -> int:
        """How many there are on a node."""
        return self.devices or min(self.ranks or 1, _NODE)

    def equip(self, device: Device) -> None:
        device.count, device.meta, device.arch = self.gpus, self.meta, self.arch or device.arch

    def environment(self, rank: int) -> dict[str, str]:
        """What torchrun sets. Nothing listens at the address."""
        size = self.ranks or 1
        (node, local), nodes = divmod(rank, self.gpus), -(-size // self.gpus)
        values = {
            **{"RANK": rank, "WORLD_SIZE": size, "ROLE_RANK": rank, "ROLE_WORLD_SIZE": size},
            **{"LOCAL_RANK": local, "LOCAL_WORLD_SIZE": min(self.gpus, size - node * self.gpus)},
            **{"GROUP_RANK": node, "GROUP_WORLD_SIZE": nodes, "ROLE_NAME": "default"},
            **{"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "OMP_NUM_THREADS": 1},
            **{
                "TORCHELASTIC_RUN_ID": "none",
                "TORCHELASTIC_RESTART_COUNT": 0,
                "TORCHELASTIC_MAX_RESTARTS": 0,
            },
        }
        return {name: str(value) for name, value in values.items()}
