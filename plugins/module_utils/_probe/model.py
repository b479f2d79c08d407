# SPDX-License-Identifier: GPL-3.0-or-later
"""What a look at the host returns. Unknown is always None."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .._system.processes import Identity
from .._system.quantities import GIB, MIB, show_size

CPU = "cpu"
# About the most that a process has on a device before it allocates anything.
CONTEXT_BYTES = GIB
# A driver that is not kept loaded can take several seconds to start.
DRIVER_TIMEOUT = 15.0


class Device(NamedTuple):
    id: str  # stable across reboots: a UUID, else a PCI address; `cpu` for system memory
    index: int | None  # type: ignore[assignment]  # what a user types; None for `cpu`, or past a broken vendor
    vendor: str  # nvidia, amd, ascend, intel or cpu
    name: str
    unified: bool = False  # it has no memory chips of its own: an APU, a GB10
    total_bytes: int | None = None
    used_bytes: int | None = None
    free_bytes: int | None = None  # what a new job could take; on unified memory, less than total minus used
    idle_bytes: int = 0  # how much of `used_bytes` an idle device of this kind shows
    pci: str | None = None  # as sysfs writes it
    nodes: tuple[str, ...] = ()  # the nodes under /dev that are this device's alone
    shared_nodes: tuple[str, ...] = ()  # those that it needs and shares with others
    runtime_id: str | None = None  # its name in the vendor's *_VISIBLE_DEVICES variable
    utilization_percent: float | None = None
    memory_activity_percent: float | None = None
    power_watts: float | None = None
    temperature_celsius: float | None = None
    display_nodes: tuple[str, ...] = ()  # its own too, but no job needs them
    parent_id: str | None = None  # the card of a MIG instance or partition
    pools: dict[str, int | None] | None = None  # on an APU: both the carve-out (vram) and GTT
    fault: str | None = None  # why the driver cannot reach it
    health: str | None = None  # the driver's own word, when it is not well but still answers
    pool_id: str | None = None  # the same for devices that share one memory, as MIG compute instances can
    small_integrated: bool = False  # a desktop processor's own graphics; not a Strix Halo or a GB10
    single_context: bool = False  # exclusive compute mode: while one process uses it, no other can
    keeps_freed: bool = False  # memory that nobody holds may still show as used, and is given to whoever asks

    @property
    def pool(self) -> str:
        """Names its memory."""
        return self.pool_id or self.id

    @property
    def slack(self) -> int:
        """Drivers' lists always fall a little short of the whole."""
        return max(64 * MIB, (self.total_bytes or 0) // 200)

    @property
    def label(self) -> str:
        if self.id == CPU:
            return "system memory"
        return f"device {self.id if self.index is None else self.index} ({self.name})"

    def view(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in self._asdict().items()}

    @classmethod
    def load(cls, fields: Iterable[Any]) -> Device:
        """From its JSON form, a list."""
        return cls._make(tuple(value) if isinstance(value, list) else value for value in fields)


class Use(NamedTuple):
    """One entry of a driver's list of processes."""

    pid: int
    device_id: str
    used_bytes: int | None
    computes: bool = True  # False: it only draws


class Reading(NamedTuple):
    """What one vendor's driver says. Its devices have no index yet."""

    devices: list[Device]
    uses: list[Use]
    gaps: list[str]


# An open connection to a driver. Its argument says whether to list processes too.
Reader = Callable[[bool], Reading]


class Owner(NamedTuple):
    """What started a process and would have to stop it."""

    kind: str  # system_unit, user_unit, container, kubernetes, slurm or process
    name: str | None = None  # the unit, container id, pod or job
    uid: int | None = None  # whose manager or rootless engine; None for the system's
    engine: str | None = None  # docker or podman
    unit: str | None = None  # the service around a container, such as a quadlet
    part: str | None = None  # the pod's container, or the job's step

    @property
    def service(self) -> str | None:
        """The systemd unit that it is, or that is around its container."""
        return self.name if self.kind.endswith("_unit") else self.unit


class Holder(NamedTuple):
    pid: int
    identity: Identity | None  # None: the driver's pid names no process that we can match to it. Never signal it
    name: str | None
    uid: int | None
    memory: dict[str, int | None]  # by device id, for the devices that the driver or fdinfo says it uses
    opened: frozenset[str]  # ids of the devices whose own node it has open or mapped
    owner: Owner
    confirmed: bool = True  # False: we may not look at the process, and the driver's pid may be another namespace's
    computes: bool = True  # False: no driver lists it as a compute process
    ram: int = 0  # its anonymous memory, if it uses a unified device. No driver counts that, so `memory` lacks it

    def bytes_on(self, device_ids: Iterable[str]) -> int:
        """The known part of what it holds there."""
        return sum(self.memory.get(device_id) or 0 for device_id in device_ids)

    def uses_any(self, device_ids: Iterable[str]) -> bool:
        return any(device_id in self.opened or device_id in self.memory for device_id in device_ids)

    def describe(self, device_ids: Iterable[str]) -> str:
        name = self.owner.name or ""
        is_id = self.owner.kind == "container" and len(name) == 64
        where = f" in container {name[:12]}" if is_id else f" in {name[:40]}" if name else ""
        held = self.bytes_on(device_ids)
        return f"{self.name or 'an unknown process'} (pid {self.pid}{where}, {show_size(held or None)})"


class Snapshot(NamedTuple):
    devices: list[Device]
    holders: list[Holder]
    gaps: list[str]  # what could not be seen, and why
    siblings: Sequence[Device] = ()  # not chosen, but sharing a chosen device's memory; their holders are listed too
    contained: bool = False  # we are in a container, where the driver's pids can be the host's
    resident: int = 0  # the system memory of all processes; read only beside a unified device that has holders

    @property
    def complete(self) -> bool:
        return not self.gaps

    def users_of(self, device_id: str) -> list[Holder]:
        """Those that hold memory on the device or its siblings, or may: the largest first."""
        pool = next((self.pool_of(device) for device in self.devices if device.id == device_id), [device_id])
        users = [holder for holder in self.holders if any(holder.memory.get(key, 0) != 0 for key in pool)]
        return sorted(users, key=lambda holder: -holder.bytes_on(pool))

    def pool_of(self, device: Device) -> list[str]:
        """The ids of the devices that have its memory, its own included."""
        return [one.id for one in (*self.devices, *self.siblings) if one.pool == device.pool] or [device.id]

    def held(self, holders: Iterable[Holder], device: Device) -> int:
        """The known part of what the device would gain if these ended."""
        pool = self.pool_of(device)
        there = [holder for holder in holders if holder.uses_any(pool)]
        ram = min(sum(holder.ram for holder in there), _taken_as_ram(device))
        return sum(holder.bytes_on(pool) for holder in there) + ram

    def unattributed(self, device: Device) -> int | None:
        """Memory in use that no live holder accounts for."""
        if device.used_bytes is None:
            return None
        pool = self.pool_of(device)
        held = sum(holder.bytes_on(pool) for holder in self.holders if holder.identity)
        return max(0, device.used_bytes - held)

    def unexplained(self, device: Device) -> int:
        """The known part of that, beyond what an idle device shows. It is draining, leaked or hidden from us."""
        return max(0, (self.unattributed(device) or 0) - device.idle_bytes)

    def lingering(self, device: Device) -> int:
        """The part of that which a device that `keeps_freed` gives to whoever asks. It takes a full list to tell."""
        pool = self.pool_of(device)
        sizes = [size for one in self.holders for key, size in one.memory.items() if key in pool]
        if not device.keeps_freed or not all(sizes):
            return 0
        return max(0, (device.used_bytes or 0) - device.idle_bytes - sum(filter(None, sizes)))

    def hidden(self, device: Device) -> int:
        """The most that processes can hold there beyond what the driver says of them. 0 if that is next to nothing."""
        if device.id == CPU:
            return 0
        pool, size = self.pool_of(device), self.unexplained(device) - self.lingering(device)
        if self.contained:
            size += sum(one.bytes_on(pool) for one in self.holders if one.identity and not one.confirmed)
        # System memory that no process shows, and that is far more than a kernel's, is some driver's.
        unshown = _taken_as_ram(device) - max(self.resident, sum(one.ram for one in self.holders))
        size += unshown if unshown > (device.total_bytes or 0) // 25 else 0
        is_listed = any(one.bytes_on(pool) for one in self.holders if not one.identity)
        return size if size > device.slack or is_listed else 0

    def may_hold(self, device: Device) -> list[Holder]:
        """Who may have `hidden`: they have the device open, and nothing says that they hold much, there or elsewhere.

        That is a reason to pause and measure. It is no reason to end anything for good.
        """
        pool = self.pool_of(device)
        there = [one for one in self.holders if one.identity and one.uses_any(pool)] if self.hidden(device) else []
        return [one for one in there if not self.explains([one], device)]

    def explains(self, holders: Sequence[Holder], device: Device) -> bool:
        """Whether the driver's word on these will do: they hold more than a context, or are listed only elsewhere.

        Of a process with managed memory it lists only the context. On a unified device, `ram` has the rest.
        """
        stated = [(key, size or 0) for one in holders for key, size in one.memory.items() if key != CPU]
        if stated and all(key not in self.pool_of(device) for key, _size in stated):
            return True
        return sum(size for _key, size in stated) + sum(one.ram for one in holders) > CONTEXT_BYTES


def _taken_as_ram(device: Device) -> int:
    """What a unified device lacks because the system uses it. With a carve-out of its own, that is nothing."""
    if not device.unified or device.id == CPU or device.total_bytes is None or device.free_bytes is None:
        return 0
    return max(0, device.total_bytes - device.free_bytes - (device.used_bytes or 0))
