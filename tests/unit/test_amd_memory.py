# SPDX-License-Identifier: GPL-3.0-or-later
"""AMD's memory where the plain figures mislead: TTM's pool, evicted buffers, and counts that cannot be true."""

import os

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._probe import amd, apu, cpu, drm, snapshot, walk

GIB, PAGE = 1 << 30, os.sysconf("SC_PAGE_SIZE")
UNDERFLOWED = 2**64 - (4 << 20)
APU = {"hwmon/hwmon3/in1_label": "vddnb", "mem_info_vram_total": GIB // 2, "mem_info_gtt_total": 124 * GIB}
RADEON = {"mem_info_vram_total": 24 * GIB, "mem_info_gtt_total": 32 * GIB}
# In GiB. With 10 of GTT in use, 40 are in no row.
MEMINFO = {"MemTotal": 124, "MemFree": 44, "MemAvailable": 62, "Cached": 20, "AnonPages": 8, "Slab": 2}


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """Writes the kernel's files for one card, and gives the reading."""
    places = ((drm, "CLASS"), (amd, "KFD"), (apu, "MODULES"), (apu, "VMSTAT"), (cpu, "MEMINFO"))
    for module, name in places:
        monkeypatch.setattr(module, name, str(tmp_path / name))

    def read(card, files=(), bank=None, meminfo=None, with_uses=True):
        card = {"mem_info_vram_used": 0, "mem_info_gtt_used": 10 * GIB, "drm/renderD128/dev": "226:128", **card}
        every = {
            "CLASS/card1/device/uevent": "DRIVER=amdgpu\nPCI_SLOT_NAME=0000:0a:00.0",
            **{f"CLASS/card1/device/{name}": value for name, value in card.items()},
            "KFD/topology/nodes/1/gpu_id": 7,
            "KFD/topology/nodes/1/properties": "location_id 2560\ndrm_render_minor 128",
            "KFD/topology/nodes/1/mem_banks/0/properties": f"size_in_bytes {bank or ''}",
            "MEMINFO": "\n".join(f"{name}: {size << 20} kB" for name, size in (meminfo or MEMINFO).items()),
            **dict(files),
        }
        for name, value in every.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")
        return amd.connect()(with_uses)

    return read


@pytest.mark.parametrize(
    ("rows", "files", "pool"),
    [
        pytest.param({}, {}, 40, id="what no row explains"),
        pytest.param({"AnonPages": 48}, {}, 0, id="not managed memory"),
        pytest.param({"Hugetlb": 30}, {}, 10, id="not huge pages"),
        pytest.param({"Active": 28, "Unevictable": 25}, {}, 15, id="not locked pages"),
        pytest.param({}, {"VMSTAT": f"nr_zspages {4 * GIB // PAGE}"}, 36, id="not zram"),
        pytest.param({}, {"MODULES/amdttm/parameters/page_pool_size": 5 * GIB // PAGE}, 5, id="within its setting"),
        pytest.param({"MemFree": 4, "MemAvailable": 22}, {}, 62, id="within half of RAM"),
        pytest.param({"GPUReclaim": 0}, {}, 0, id="the kernel's own figure"),
        pytest.param({"GPUReclaim": 125}, {}, 40, id="unless that is above MemTotal"),
        pytest.param({"GPUReclaim": 100}, {}, 40, id="or above what is in use"),
    ],
)
def test_the_pool_of_freed_pages_is_free_memory(kernel, rows, files, pool):
    meminfo = {**MEMINFO, **rows}
    (device,) = kernel(APU, files, meminfo=meminfo).devices
    assert device.free_bytes == cpu.device().free_bytes == (meminfo["MemAvailable"] + pool) * GIB


def test_no_pool_is_guessed_on_a_host_without_an_apu(kernel):
    kernel(RADEON)
    assert cpu.device().free_bytes == 62 * GIB


@pytest.mark.parametrize(("pages_limit", "carved_out"), [(32, False), (16, True)])
def test_a_limit_that_equals_the_carve_out_is_not_taken_for_it(kernel, pages_limit, carved_out):
    setting = {"MODULES/ttm/parameters/pages_limit": pages_limit * GIB // PAGE}
    (device,) = kernel({**APU, "mem_info_vram_total": 32 * GIB}, setting, bank=32 * GIB).devices
    assert (device.total_bytes, apu.is_carved_out(device)) == (32 * GIB, carved_out)


def test_no_setting_is_blamed_where_none_is_in_the_way(kernel):
    assert apu.limit_advice(kernel(APU, bank=120 * GIB).devices[0]) == apu.limit_advice(cpu.device()) == ""


def test_a_count_that_ran_below_zero_is_unknown(kernel):
    reading = kernel({**RADEON, "mem_info_vram_used": UNDERFLOWED}, {"KFD/proc/77/vram_7": UNDERFLOWED})
    assert [(use.pid, use.used_bytes) for use in reading.uses] == [(77, None)]
    assert (reading.devices[0].used_bytes, reading.devices[0].free_bytes) == (None, None)
    assert drm.parse_fdinfo(f"drm-memory-vram:\t{UNDERFLOWED >> 10} KiB\ndrm-memory-gtt: \t4 KiB").device_bytes is None


def test_a_chip_whose_use_is_only_such_a_count_is_not_called_empty(kernel):
    (device,) = kernel({}, {"KFD/proc/77/vram_7": UNDERFLOWED}, bank=96 * GIB).devices
    assert (device.total_bytes, device.used_bytes, device.free_bytes) == (96 * GIB, None, None)


@pytest.mark.parametrize("with_uses", [False, True])
def test_what_an_idle_radeon_has_evicted_is_still_its_owners(kernel, monkeypatch, with_uses):
    sizes = {"drm-memory-vram": 0, "drm-memory-gtt": 21, "amd-evicted-vram": 20}
    client = "drm-client-id:\t9\n" + "".join(f"{key}:\t{size << 20} KiB\n" for key, size in sizes.items())
    openers = [walk.Opener(os.getpid(), [1], [(1, client), (1, client)])]
    monkeypatch.setattr(walk, "walk", lambda numbers: walk.Walk(openers, []))
    asleep = {**RADEON, "mem_info_gtt_used": 21 * GIB, "power/runtime_status": "suspended"}
    (device,) = kernel(asleep, with_uses=with_uses).devices
    assert (device.used_bytes, device.free_bytes) == (20 * GIB, 4 * GIB)
    assert snapshot.drm_memory(openers, {1: device}) == {os.getpid(): {device.id: 20 * GIB}}
    # On an APU, where GTT counts too, it counts once.
    assert snapshot.drm_memory(openers, {1: device._replace(unified=True)}) == {os.getpid(): {device.id: 21 * GIB}}
