# SPDX-License-Identifier: GPL-3.0-or-later
"""Real outputs of drivers, tools and engines give the values that SOURCES.tsv records for them."""

import json
import os
import re
from pathlib import Path

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._probe import (
    amd,
    attachments,
    cpu,
    drm,
    npu_smi,
    nvidia_smi,
    owners,
)
from ansible_collections.gpulease.core.plugins.module_utils._system.engines import Engine
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure

CAPTURES = Path(os.environ.get("GPULEASE_CAPTURES") or "/nonexistent")
SOURCES = CAPTURES / "SOURCES.tsv"
ROWS = [line.split("\t") for line in SOURCES.read_text().splitlines()[1:]] if SOURCES.exists() else []
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

pytestmark = pytest.mark.skipif(not ROWS, reason="GPULEASE_CAPTURES does not name a folder of captures")


def each(prefix):
    rows = [pytest.param(CAPTURES / row[0], row[4], id=row[0]) for row in ROWS if re.match(prefix, row[0])]
    return pytest.mark.parametrize(("path", "expected"), rows)


def stated(expected, key, unit=1):
    """The number after `key=`; None where it is said to be unknown."""
    match = re.search(rf"(?:^|; ){key}=([\d.]+)", expected)
    return float(match[1]) * unit if match else None


@each("nvidia/query-gpu")
def test_nvidia_smi_csv(path, expected):
    (row,) = nvidia_smi.parse_csv(path.read_text())
    for name in ("total", "used", "free"):
        assert row[f"{name}_bytes"] == stated(expected, name, MIB)
    sensors = (row["utilization_percent"], row["power_watts"], row["temperature_celsius"])
    assert sensors == tuple(stated(expected, name) for name in ("util", "power", "temp"))


@each("nvidia/q-x")
def test_nvidia_smi_xml(path, expected):
    text = path.read_text()
    reading = nvidia_smi.parse_report(text)
    assert len({device.id for device in reading.devices}) == (stated(expected, "MIG devices") or 1)
    assert len({device.pool for device in reading.devices}) == len(reading.devices)
    assert not reading.gaps and not any(device.single_context or device.health for device in reading.devices)
    listed = re.findall(r"pid (\d+) \((\S+)\)=(\d+) MiB", expected)
    assert {(use.pid, use.computes, use.used_bytes) for use in reading.uses} == {
        (int(pid), kind != "G", int(size) * MIB) for pid, kind, size in listed
    }
    (card,) = nvidia_smi.parse_report(re.sub("(?s)<mig_devices>.*</mig_devices>", "", text)).devices
    assert card.nodes == (f"/dev/nvidia{stated(expected, 'minor'):.0f}",) and card.power_watts > 0
    for name in ("total", "used", "free"):
        assert getattr(card, f"{name}_bytes") == stated(expected, name, MIB)


@each("nvidia/list")
def test_nvidia_smi_listing(path, expected):
    instances = nvidia_smi.parse_listing(path.read_text()).values()
    assert (
        f"MIG devices={len({uuid for uuid, _unused in instances})} ({', '.join(name for _unused, name in instances)})"
        in expected
    )


@pytest.fixture
def card_at(tmp_path, monkeypatch):
    def install(folder):
        (tmp_path / "card1").mkdir()
        (tmp_path / "card1/device").symlink_to(folder)
        monkeypatch.setattr(drm, "CLASS", str(tmp_path))
        monkeypatch.setattr(amd, "KFD", str(tmp_path / "none"))
        monkeypatch.setattr(cpu, "memory", lambda: cpu.SystemMemory(64 * GIB, 60 * GIB, 0))

    return install


@each("amd/sysfs")
def test_amdgpu_sysfs(path, expected, card_at):
    card_at(path)
    (device,) = amd.connect()(True).devices
    vram, gtt = (tuple(map(int, re.search(rf"{pool} (\d+)/(\d+)", expected).groups())) for pool in ("vram", "gtt"))
    assert f"bus={device.id};" in expected and device.utilization_percent == stated(expected, "busy")
    assert device.unified == expected.startswith("APU") and device.power_watts > 0 and device.temperature_celsius > 0
    assert (device.used_bytes, device.total_bytes) == (gtt if device.unified else vram)
    if device.unified:
        assert (device.pools["vram_used_bytes"], device.pools["vram_total_bytes"]) == vram


@each("amd/kfd_topology")
def test_kfd_topology(path, expected, tmp_path, monkeypatch):
    (tmp_path / "topology").symlink_to(path)
    monkeypatch.setattr(amd, "KFD", str(tmp_path))
    nodes = amd.topology()
    found = [(str(node.gpu_id), node.render_node[9:], node.pci[5:7]) for node in nodes]
    assert found == re.findall(r"(\d+)->(renderD\d+)@bus (\w+)", expected)
    assert {round(node.size / GIB) for node in nodes} == {int(re.search(r"about (\d+) GiB", expected)[1])}


@each("(amd|intel)/fdinfo")
@pytest.mark.parametrize("gap", [" ", "\t"])
def test_fdinfo(path, expected, gap):
    client = drm.parse_fdinfo(re.sub(": +", f":{gap}", path.read_text()))
    size, unit = re.search(r"(?:vram|resident local0|resident vram0)=(\d+) (B|KiB)", expected).groups()
    assert expected.startswith(f"pdev={client.pci}; client={client.number};")
    assert client.device_bytes == int(size) * (KIB if unit == "KiB" else 1)
    if gtt := re.search(r"gtt=(\d+) (B|KiB)", expected):
        assert client.system_bytes == int(gtt[1]) * (KIB if gtt[2] == "KiB" else 1)


@each("amd/meminfo")
def test_meminfo(path, expected):
    memory = cpu.parse_meminfo(path.read_text())
    assert (memory.available, memory.gpu_pool) == (stated(expected, "MemAvailable", KIB), stated(expected, "pool", KIB))


@each("ascend/npu-smi_info_(?!m_)")
def test_npu_smi(path, expected):
    tables = npu_smi.parse(path.read_text())
    chips = [(f"{c.npu}.{c.chip}", str(c.used_bytes // MIB), str(c.total_bytes // MIB)) for c in tables.chips]
    assert chips == re.findall(r"([\d.]+)=(\d+)/(\d+)", expected)
    listed = [(str(pid), f"{npu}.{chip}", str(size // MIB)) for npu, chip, pid, size in tables.processes or []]
    assert listed == re.findall(r"(\d+) on ([\d.]+)=(\d+) MB", expected)
    reading = npu_smi.describe(tables, [])
    assert bool(reading.gaps) == ("pids: unknown" in expected)
    assert len({d.id for d in reading.devices}) == len({d.nodes for d in reading.devices}) == stated(expected, "chips")
    busy = {use.device_id for use in reading.uses}
    idle = [device for device in reading.devices if device.id not in busy and device.used_bytes < 4 * GIB]
    assert all(device.used_bytes <= device.idle_bytes for device in idle)


@each("ascend/npu-smi_error")
def test_npu_smi_error(path, expected):
    with pytest.raises(Failure, match=re.search(r"-\d+", expected)[0]) as caught:
        npu_smi.parse(path.read_text())
    assert caught.value.reason == "probe_failed"


@each("containers/.*inspect")
def test_inspect(path, expected):
    (inspected,) = json.loads(path.read_text())
    container = attachments.describe(Engine("docker"), inspected, [])
    request = attachments.requested(inspected)
    assert expected.startswith(f"id={container.id[:12]}; pid={container.pid};")
    assert not request.paths and not request.names


@each("containers/docker_devicerequests")
def test_device_requests(path, expected):
    request = attachments.requested({"HostConfig": {"DeviceRequests": json.loads(path.read_text())}})
    assert request.names == [("nvidia", f"0-{stated(expected, 'count') - 1:.0f}")]


@each("cgroup/")
def test_cgroup(path, expected):
    owner = owners.parse_cgroup(path.read_text())
    wordings = {
        "container": f"{owner.engine}{' rootful' * (owner.engine == 'podman' and not owner.uid)}; id={owner.name[:12]}",
        "kubernetes": f"kubernetes; pod={owner.name}; container={(owner.part or '?')[:12]}",
        "slurm": f"slurm; job={owner.name}; step={owner.part}",
        "user_unit": f"systemd user unit {owner.name} of uid {owner.uid};",
    }
    assert expected.startswith(wordings[owner.kind])
