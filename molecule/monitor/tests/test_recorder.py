# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_monitor and a borrow's recorder, on simulated devices."""

import csv
import io

import pytest
from lab import PYTHON39, wait_until

GIB = 1 << 30


@pytest.fixture
def idle(host):
    yield host
    host.run("simgpu reset")


def table(host, path):
    return list(csv.DictReader(io.StringIO(host.read(path))))


def recorders(host, lease):
    return host.out(["pgrep", "-f", rf" recorder /.*/leases/{lease}\."], check=False).split()


def test_every_vendor_is_recorded_with_no_controller(idle):
    host, args = idle, {"lease": "plain", "interval": "200ms", "dest": "/var/tmp/a b/usage"}
    predicted = host.call("gpu_monitor", args, check=True)
    assert predicted["changed"] and not host.exists("/var/tmp/a b")
    started = host.module("gpu_monitor", args, play={"interpreter": PYTHON39})
    assert started["changed"] and len(table(host, started["path"])) >= 4
    again = host.call("gpu_monitor", args)
    assert (again["changed"], again["path"]) == (False, started["path"])

    host.logout("alice")
    holder = host.spawn("simgpu hold 1=30G 3=10G --util 80", "alice")

    def seen_at_work():
        busy = (row for row in table(host, started["path"]) if row["utilization_percent"] == "80")
        return {row["index"] for row in busy if int(row["used_bytes"] or 0) >= 10 * GIB}

    wait_until(lambda: seen_at_work() >= {*"13"})
    holder.kill()
    stopped = host.call("gpu_monitor", lease="plain", state="stopped")
    assert stopped["changed"] and stopped["path"] == started["path"]
    assert [round(device["peak_used_bytes"] / GIB) for device in stopped["usage"]] == [0, 30, 0, 10]
    assert [device["idle_percent"] == 100 for device in stopped["usage"]] == [True, False, True, False]
    assert all(device["energy_watt_hours"] > 0 for device in stopped["usage"])
    wait_until(lambda: not host.ok(["pgrep", "-f", r"leases/gpu_monitor\.plain\."]))


def test_it_expires_by_itself_and_still_gives_its_run(host):
    started = host.call("gpu_monitor", lease="brief", ttl=2, format="dmon", dest="/var/tmp/dmon", devices="0")
    assert started["path"] == f"/var/tmp/dmon/gpu_usage_{host.address.replace('.', '_')}.txt"
    wait_until(lambda: not host.ok(["pgrep", "-f", r"leases/gpu_monitor\.brief\."]))
    assert host.read(started["path"]).splitlines()[2].split()[1:4] == ["0", "0", "0"]
    stopped = host.call("gpu_monitor", lease="brief", state="stopped")
    assert (stopped["changed"], stopped["path"]) == (False, started["path"])
    assert [device["idle_percent"] for device in stopped["usage"]] == [100]


def test_bad_input_starts_nothing(host):
    cases = [{"interval": 0}, {"dest": "usage"}, {"dest": "/etc/passwd"}, {"dest": "/usr/new"}, {"max_size": "50%"}]
    play = """
    - hosts: all
      gather_facts: false
      tasks:
        - gpulease.core.gpu_monitor: "{{ item | combine({'lease': 'bad'}) }}"
          loop: "{{ cases }}"
    """
    results = host.playbook(play, {"cases": cases}).results[-1]["result"]["results"]
    assert [(one["reason"], one["msg"].split(":")[0]) for one in results] == [("bad_argument", *case) for case in cases]
    assert not host.ok("ls -d /home/alice/.local/state/gpulease/*/leases/gpu_monitor.bad.*")


def test_a_borrow_runs_beside_a_monitor_and_measures_only_its_job(idle, tmp_path):
    host = idle
    watching = host.call("gpu_monitor")
    neighbour = host.spawn("simgpu hold 0=20G", "carol")
    wait_until(lambda: "holding" in neighbour.output())
    sim = "env LD_PRELOAD=/opt/lab/sim-build/libsimgpu-preload.so SIMGPU_MEMORY=0=50G"
    host.unit("llm", f"{sim} llama-server -m /opt/lab/models/tiny.gguf --port 8080", user="alice")
    wait_until(lambda: host.http("localhost:8080/health"))
    job = {"train_name": "default", "train_devices": "0", "train_need": "50G"}
    samples = f"$(cat /home/alice/.local/state/gpulease/*/leases/default.*/*.csv | grep -c ,{58 * GIB},)"
    job["train_command"] = f"simgpu hold 0=38G --util 90 -- sh -c 'until [ {samples} -ge 3 ]; do sleep .1; done'"
    trained = host.playbook("playbooks/train.yml", job)
    neighbour.kill()
    host.systemctl("stop llm", "alice")
    assert trained.rc == 0, trained
    (receipt,) = (one for one in host.call("gpu_info")["receipts"] if one["name"] == "default")
    assert receipt["suggested_need"] == "42GiB" and receipt["usage"][0]["job_peak_bytes"] == 38 * GIB
    assert (receipt["peak_used_bytes"], receipt["usage"][0]["p95_utilization_percent"]) == (58 * GIB, 90)
    assert len(recorders(host, r"gpu_monitor\.default")) == 1 and not recorders(host, "default")

    asked = {"monitor_state": "reported", "monitor_source": "borrow", "monitor_output": tmp_path}
    run = host.playbook("playbooks/monitor.yml", asked)
    assert run.rc == 0, run
    page = (tmp_path / "report.html").read_text()
    assert "suggested need 42GiB" in page
    assert [page.count(f'["{phase}",') for phase in ("pause", "job", "restore")] == [1, 1, 1]
    (seen,) = host.call("gpu_usage_info", recorded_by="monitor")["runs"]
    assert (seen["path"], [lease["name"] for lease in seen["leases"]]) == (watching["path"], ["default"])


def test_a_stuck_driver_does_not_hold_up_a_release(idle):
    host = idle
    lease = host.call("gpu_lease", lease="stuck", devices="0")
    wait_until(lambda: host.ok("grep -q GPU- /home/alice/.local/state/gpulease/*/leases/stuck.*/*.csv"))
    (pid,) = recorders(host, "stuck")
    host.run("simgpu fault stuck")
    wait_until(lambda: host.out("find ~alice/.local/state/gpulease/*/leases/stuck.*/*.csv ! -newermt '-2 seconds'"))
    receipt = host.call("gpu_lease", token=lease["token"], state="released")["receipt"]
    assert receipt["usage"][0]["peak_used_bytes"] == 0 and host.alive(pid)
    host.run("simgpu reset")
    wait_until(lambda: not host.alive(pid))


def test_a_full_disk_is_a_gap_and_a_power_cut_loses_no_run(fresh):
    host = fresh("strix-halo")
    host.run(
        "mkdir /small && mount -t tmpfs -o size=64k,mode=1777 none /small && head -c 1M /dev/zero >/small/x",
        check=False,
    )
    refused = host.call("gpu_monitor", dest="/small")
    assert refused["reason"] == "recorder_failed" and "No space" in refused["msg"]
    assert host.out("ls /small") == "x" and not recorders(host, ".*")

    host.run("truncate -s 60k /small/x")
    path = host.call("gpu_monitor", dest="/small", interval="100ms")["path"]
    wait_until(
        lambda: host.ok("grep -q 'No space' $(ls -t ~alice/.local/state/gpulease/*/*/*/recorder-*.json | head -1)")
    )
    rows = len(table(host, path))
    host.run("rm /small/x")
    wait_until(lambda: len(table(host, path)) > rows)
    assert all(row["temperature_celsius"] and None not in row for row in table(host, path))

    path = host.call("gpu_monitor")["path"]  # other settings, so a new run
    host.power_cut()
    host.boot()
    host.run(f"printf 2027-01-04T09:00:0 >>{path}")
    stopped = host.call("gpu_monitor", state="stopped")
    assert stopped["path"] == path and stopped["usage"][0]["sampled_seconds"] >= 1
