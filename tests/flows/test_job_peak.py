# SPDX-License-Identifier: GPL-3.0-or-later
"""A receipt's peak and advice are the job's own, or absent."""

import json
import re

import pytest

from flows.host import GIB, JOB, kill, wait_until


def measured(host):
    (path,) = host.lease_folder().glob("recorder-*.json")
    return json.loads(path.read_text())


def start(host, *holding, devices=0, command=None):
    host.call("lease", devices=devices, job="mine")
    wait_until(lambda: measured(host).get("sampled"))
    host.call("process", command=command or ["simgpu", "hold", *holding, "--", *JOB], state="started")
    wait_until(host.job_starts)


def await_peak(host, gib):
    def reached():
        peaks = measured(host).get("job_peaks")
        return peaks and peaks["settled"] and max(peaks["bytes"].values()) >= gib * GIB

    wait_until(reached, lambda: measured(host))


def await_samples(host, count=2):
    (path,) = host.lease_folder().glob("*.csv")
    before = path.read_text().count("\n")
    wait_until(lambda: path.read_text().count("\n") >= before + count)


def finish(host, exit_code=0):
    host.end_job(exit_code)
    wait_until(lambda: not [step for step in host.steps() if step["kind"] == "job"])
    return host.call("lease", state="released")


def own(result):
    receipt = result["receipt"]
    peak = receipt["usage"][0]["job_peak_bytes"]
    return peak and round(peak / GIB, 1), receipt["suggested_need"]


@pytest.mark.parametrize(
    "vendor", [pytest.param(name, marks=pytest.mark.profile(name)) for name in ("nvidia-1", "strix-halo", "ascend-950")]
)
def test_a_neighbour_that_grows_meanwhile_is_not_counted(host, vendor):
    start(host, "0=20G")
    host.holder("0=40G")
    await_peak(host, 20)
    await_samples(host)
    result = finish(host)
    assert own(result) == (20, "22GiB") and result["receipt"]["peak_used_bytes"] >= 60 * GIB
    assert "Peak memory of the job: 20 GiB. Next time, ask for need: 22GiB." in result["summary"]
    (run,) = host.call("usage")["runs"]
    assert (run["usage"], run["suggested_need"]) == (result["receipt"]["usage"], "22GiB")


def test_workers_add_up_even_without_the_jobs_environment_and_a_hold_does_not(host):
    host.call("hold", devices=0, size="60G", lend="30G")
    start(host, "0=10G", "--", "env", "-u", "GPULEASE_ID", "simgpu", "hold", "0=10G")
    await_peak(host, 20)
    assert own(finish(host)) == (20, "22GiB")


def test_a_job_that_used_nothing_is_given_no_neighbours_memory(host):
    start(host, command=JOB)
    host.holder("0=66G")
    await_samples(host)
    result = finish(host)
    assert own(result) == (None, None)
    assert re.findall("Peak.*", result["summary"]) == ["Peak memory in use, by everyone together: 66 GiB."]


@pytest.mark.parametrize("ending", ["failure", "stop"])
def test_a_job_that_did_not_finish_has_a_peak_and_no_advice(host, ending):
    start(host, "0=20G")
    await_peak(host, 20)
    result = finish(host, 1) if ending == "failure" else host.call("lease", state="released")
    assert own(result) == (20, None) and "Next time" not in result["summary"]


@pytest.mark.parametrize("fault", ["host-pids", "no-size", "managed", "killed recorder"])
def test_what_cannot_be_told_is_not_guessed(host, fault):
    if fault in ("host-pids", "no-size"):
        host.run(f"simgpu fault {fault}")
    start(host, "0=20G", *["--managed"] * (fault == "managed"))
    await_samples(host)
    if fault == "killed recorder":
        kill(host.daemon(kind="recorder"))
    assert own(finish(host)) == (None, None)


@pytest.mark.profile("gb10")
def test_on_unified_memory_what_the_driver_does_not_list_counts_too(host):
    start(host, "0=20G", "--managed")
    host.holder("0=30G --managed")
    await_peak(host, 19)
    peak, advice = own(finish(host))
    assert peak == 20 and advice in ("22GiB", "23GiB")  # its shell has a few pages too


def test_on_the_cpu_it_is_the_memory_of_the_jobs_processes(host):
    script = "import subprocess, sys; taken = b'x' * (200 << 20); subprocess.run(sys.argv[1:])"
    start(host, devices="cpu", command=["python3", "-c", script, *JOB])
    await_peak(host, 0.19)
    peak, advice = own(finish(host))
    assert peak == 0.2 and 220 <= int(advice.removesuffix("MiB")) < 250
