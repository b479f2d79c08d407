# SPDX-License-Identifier: GPL-3.0-or-later
"""What a look at the host makes of a driver's list that is wrong, or that leaves something out."""

GIB = 1 << 30


def test_memory_that_is_listed_under_a_thread_goes_to_its_process(host):
    pid = host.holder("0=40G --thread")
    host.run("simgpu fault thread-ids")
    assert host.run("nvidia-smi --query-compute-apps=pid --format=csv,noheader") != str(pid)
    assert [(one["pid"], one["used_bytes"]) for one in host.call("info")["holders"]] == [(pid, 40 * GIB)]
