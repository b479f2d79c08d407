# SPDX-License-Identifier: GPL-3.0-or-later
"""The planner of gpu_vram_clear, on made-up hosts. Nothing here sends a signal."""

import random

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.clear import report
from ansible_collections.gpulease.core.plugins.module_utils._flows.clear.arguments import read_policy
from ansible_collections.gpulease.core.plugins.module_utils._flows.clear.lineage import Process
from ansible_collections.gpulease.core.plugins.module_utils._flows.clear.plan import plan
from ansible_collections.gpulease.core.plugins.module_utils._flows.clear.terms import Claim, Facts, Policy, Unit, gauge
from ansible_collections.gpulease.core.plugins.module_utils._probe.attachments import Container
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device, Holder, Owner, Snapshot
from ansible_collections.gpulease.core.plugins.module_utils._system.engines import Engine
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.module_utils._system.processes import Stat
from ansible_collections.gpulease.core.plugins.module_utils._system.quantities import Size

GIB, ME = 1 << 30, 1000
BARE, SERVICE = Owner("process"), Owner("system_unit", "runner.service")
BOXED = Owner("container", "c" * 64, None, "docker")
BOX = Container(Engine("docker"), "c" * 64, "ci_7", 50, None, ["a"], ports=("8080",))


class Host:
    """Device `a` is chosen, and has 80 GiB. Device `b` is not."""

    def __init__(self, uid=ME, vendor="nvidia", **facts):
        self.uid, self.vendor, self.facts, self.table, self.holders = uid, vendor, facts, {}, []
        self.add(1, "systemd", parent=0, uid=0)

    def add(self, pid, name="python", parent=1, *, a=0, b=0, opens="", owner=BARE, uid=ME, holder=(), **facts):
        above = self.table[parent].stat if parent > 1 else None
        inherited = {key: getattr(above, key) if above else pid for key in ("session", "group")}
        stat = Stat(pid, name[:15], "S", parent, terminal=0, threads=1, start_ticks=pid, resident_pages=9, **inherited)
        stat = stat._replace(**{key: facts.pop(key) for key in Stat._fields if key in facts})
        self.table[pid] = Process(stat, (name,), facts.pop("command", name), uid, **facts)
        memory = {device: size and int(size * GIB) for device, size in (("a", a), ("b", b)) if size != 0}
        if memory or opens:
            found = Holder(pid, stat.identity(), name, uid, memory, frozenset([*memory, *opens]), owner)
            self.holders.append(found._replace(**dict(holder)))
        return self

    def plan(self, leak=0, **policy):
        used = leak * GIB + sum(holder.bytes_on("a") for holder in self.holders)
        self.device = Device("a", 0, self.vendor, "A", False, 80 * GIB, used, 80 * GIB - used)
        facts = Facts(Snapshot([self.device], self.holders, []), self.table, self.uid, **self.facts)
        self.verdicts = plan(facts, Policy(**policy))
        return {(v.holder.pid if v.holder else v.container.name): "!" * v.end + v.reason for v in self.verdicts}

    def failure(self, leak=0, **policy):
        self.plan(leak, **policy)
        found = gauge(self.device, self.verdicts, Policy(**policy))
        return report.shortfall(found, self.verdicts, Policy(**policy), []).reason if found.short else None


def under(name, worker=(), **facts):
    return Host().add(10, name, **facts).add(20, parent=10, a=40, **dict(worker))


# `!` marks what is ended.
@pytest.mark.parametrize(
    ("host", "verdict"),
    [
        (Host().add(20, a=40), "!orphan"),
        (Host().add(20, a=None), "!orphan"),
        (under("bash"), "!orphan"),
        (Host().add(20, a=40, terminal=3), "terminal"),
        (under("bash", terminal=3), "terminal"),
        (under("bash", nohup=True), "nohup"),
        (under("supervisord", {"session": 20}), "supervised"),
        (under("jupyter-lab"), "supervised"),
        (under("sudo", uid=0), "supervised"),
        (under("tini", {"eldest": True}), "supervised"),
        (Host(callers=frozenset([10])).add(10, "pytest").add(20, parent=10, a=40), "supervised"),
        (Host().add(20, parent=0, a=40), "supervised"),
        (under("systemd"), "!orphan"),
        (under("tini"), "!orphan"),
        (under("supervisord", {"session": 15}), "!orphan"),
        (under("reaper", {"group": 15, "leaderless": True}, terminal=3), "!orphan"),
        (under("bash", {"group": 15, "leaderless": True}, terminal=3), "terminal"),
        (under("raylet", {"command": "ray::Trainer"}), "ray"),
        (under("raylet", {"command": "python leaked.py"}), "!orphan"),
        (Host().add(20, "ray::Trainer", a=40), "!orphan"),
        (Host().add(20, a=40, uid=1001), "other_user"),
        (Host().add(20, a=40, holder={"confirmed": False}), "unconfirmed"),
        (Host().add(20, a=40, holder={"identity": None}), "unmatched"),
    ],
)
def test_only_an_orphan_of_this_account_ends_by_default(host, verdict):
    assert host.plan(leak=10) == {20: verdict}


@pytest.mark.parametrize(
    ("unit", "verdict"),
    [(Unit(True, (20,)), "service"), (Unit(True), "service"), (Unit(True, (10,)), "!orphan"), (Unit(False), "!orphan")],
)
def test_an_orphan_left_in_a_unit_is_not_its_live_work(unit, verdict):
    assert Host(units={(None, SERVICE.name): unit}).add(20, a=40, owner=SERVICE).plan(leak=10) == {20: verdict}


@pytest.mark.parametrize(
    ("facts", "reason", "reachable"),
    [
        ({"name": "Xorg"}, "desktop", False),
        ({"name": "nv-fabricmanager"}, "daemon", False),
        ({"marker": "job1"}, "lease", False),
        ({"b": 1}, "spans", False),
        ({"server": "vllm"}, "llm_server", True),
        ({"owner": SERVICE}, "service", True),
        ({"owner": Owner("slurm", "8")}, "slurm", True),
        ({"owner": Owner("kubernetes", "pod")}, "kubernetes", True),
    ],
)
def test_no_scope_reaches_these_and_targets_reach_only_servers_and_live_work(facts, reason, reachable):
    host = Host(uid=0, markers={"job1": Claim("night")}).add(20, a=40, **facts)
    assert host.plan(leak=10, scope="all") == {20: reason}
    assert host.plan(leak=10, targets=["20"]) == {20: "!target" if reachable else reason}
    assert host.plan(leak=10, targets=["20"], protect=["*"]) == {20: "protect"}


def test_work_of_a_lease_that_has_ended_is_not_protected():
    assert Host().add(20, a=40, marker="gone").plan() == {20: "!orphan"}


def test_what_another_lease_runs_by_its_own_tasks_is_spared_but_not_what_was_there_before():
    claim = Claim("night", uid=ME, devices=["a"], since=5)
    host = Host(claims=[claim]).add(20, a=20).add(30, a=20, start_ticks=9000)
    assert host.plan() == {20: "!orphan", 30: "lease"}
    host.facts["claims"] = [claim._replace(ours=True)]
    assert host.plan() == {20: "!orphan", 30: "!orphan"}


def test_a_trainer_typed_into_the_desktop_and_a_headless_browser_are_not_the_desktop():
    host = Host().add(10, "sway").add(11, "viewer", 10, a=1).add(12, "bash", 10).add(13, parent=12, a=30, display=True)
    host.add(20, "chrome", a=9, command="chrome --headless=new")
    assert host.plan(scope="user") == {11: "desktop", 13: "!scope", 20: "!orphan"}


def test_a_clear_device_keeps_even_its_orphans():
    assert Host().add(20, a=3).plan() == {20: "not_needed"}
    assert Host().add(20, a=30).plan(need=Size(50 * GIB)) == {20: "not_needed"}
    assert Host().add(20, a=3).plan(max_used=Size(0)) == {20: "!orphan"}


def test_an_open_node_is_evidence_only_for_an_orphan_beside_unexplained_memory():
    host = Host().add(20, opens="a").add(30, opens="a", terminal=3).add(40, a=30, terminal=3, uid=0)
    assert host.plan(scope="user") == {20: "only_open", 30: "only_open", 40: "other_user"}
    assert host.plan(leak=30, scope="user") == {20: "!orphan", 30: "only_open", 40: "other_user"}


def test_forked_workers_share_their_parents_fate():
    host = Host().add(20, a=30).add(21, parent=20, opens="a").add(30, b=30, opens="a").add(31, parent=30, opens="a")
    assert host.plan(leak=10) == {20: "!orphan", 21: "!orphan", 30: "neighbour", 31: "neighbour"}


def test_the_pages_that_opening_costs_do_not_make_a_job_span_devices():
    assert Host().add(20, a=40, b=0.0001).add(30, a=0.0001, b=40).plan() == {20: "!orphan", 30: "neighbour"}


def test_an_agent_goes_only_if_it_is_orphaned_and_all_its_workers_go():
    assert under("torchrun").plan() == {10: "!launcher", 20: "!orphan"}
    assert under("torchrun", terminal=3).plan(scope="user") == {20: "!scope"}
    assert under("torchrun").add(21, parent=10, b=40).plan() == {20: "spans"}
    assert under("torchrun").add(21, "keep", 10, a=9).plan(protect=["keep"]) == {20: "!orphan", 21: "protect"}
    assert under("torchrun", {"state": "Z"}).plan() == {20: "!orphan"}


def boxed(**facts):
    return Host(containers={BOX.id: BOX}, **facts).add(50, a=30, owner=BOXED, uid=0)


def test_a_container_is_stopped_whole_or_not_at_all():
    assert boxed().plan() == {50: "container"}
    assert boxed().plan(scope="user") == {50: "!scope"}
    assert boxed().plan(targets=["ci_*"]) == {50: "!target"}
    assert boxed().plan(scope="user", protect=["port:8080"]) == {50: "protect"}
    assert boxed().add(51, b=9, owner=BOXED).plan(scope="user") == {50: "spans"}
    assert boxed().add(51, a=9, owner=BOXED, server="vllm").plan(scope="user") == {50: "llm_server", 51: "llm_server"}
    notebook = Host().add(52, "jupyter").table[52]
    assert boxed(container_processes={BOX.id: [notebook]}).plan(scope="user", protect=["jupyter"]) == {50: "protect"}
    assert Host().add(50, a=30, owner=BOXED).plan(scope="all") == {50: "not_permitted"}


def test_a_process_pattern_ends_the_process_and_not_its_container():
    host = boxed(uid=0)
    assert host.plan(targets=["pyth"]) == {50: "!target"} and not host.verdicts[0].whole


def test_a_mounted_ascend_chip_blocks_unless_its_container_is_targeted_or_protected():
    host = Host(vendor="ascend", containers={BOX.id: BOX})
    assert host.plan(scope="all") == {"ci_7": "mounted"}
    assert host.plan(targets=["ci_7"]) == {"ci_7": "!target"}
    assert host.plan(targets=["ci_7"], protect=["ci_?"]) == {"ci_7": "protect"}


def test_the_reason_tells_a_bystander_from_a_leak():
    server = Host().add(20, a=60, server="ollama")
    assert server.failure() is None
    assert server.failure(need=Size(40 * GIB)) == "blocked"
    assert server.failure(leak=12) == "unattributed_memory"
    assert Host().add(20, a=0.1, terminal=3).failure(leak=12) == "unattributed_memory"
    assert Host().add(20, a=30, terminal=3).failure(leak=12) == "blocked"
    assert Host().add(20, opens="a", nohup=True).failure(leak=12) == "blocked"


def test_on_any_host_nothing_protected_unmatched_or_on_another_device_ends():
    rng = random.Random(3)
    ended = 0
    for _count in range(400):
        host = Host(uid=rng.choice([0, ME]), callers=frozenset([10]), containers={BOX.id: BOX})
        for pid in range(10, 18):
            name = rng.choice(["python", "python", "torchrun", "bash", "keep", "Xorg", "raylet"])
            sizes = {"a": rng.choice([0, 5, None]), "b": rng.choice([0, 0, 0, 5]), "opens": rng.choice(["", "a"])}
            owner, identity = rng.choice([BARE, BARE, SERVICE, BOXED]), rng.choice([{}, {}, {"identity": None}])
            host.add(pid, name, rng.choice(list(host.table)), owner=owner, holder=identity, **sizes)
        scope, targets = rng.choice(["orphans", "user", "all"]), rng.choice([[], ["*"]])
        host.plan(rng.choice([0, 20]), scope=scope, targets=targets, protect=["keep"])
        for holder in (verdict.holder for verdict in host.verdicts if verdict.end):
            ended += 1
            assert holder.identity and holder.pid != 10 and holder.name not in ("keep", "Xorg")
            assert not any(other.pid == holder.pid and "b" in other.memory for other in host.holders)
    assert ended > 100


def policy(**params):
    unset = dict.fromkeys(("need", "max_used", "targets", "protect"))
    return read_policy({**unset, "scope": "orphans", "count_servers_as_free": False, **params})


def test_patterns_come_as_text_lists_or_the_entries_of_llm_pause():
    assert policy(targets="sglang::, ci_*\n42", need="").targets == ["sglang::", "ci_*", "42"]
    entries = [{"unit": "llm", "user": "alice"}, {"port": 8080}, {"kind": "llama.cpp"}, "a,b"]
    assert policy(protect=entries).protect == ["llm", "port:8080", "llama.cpp", "a,b", "llama-server"]
    assert policy(targets="llama.cpp").targets == ["llama-server"]


def test_a_list_that_comes_as_json_text_protects_each_of_its_items():
    assert policy(protect='["ollama", "my_job"]').protect == ["ollama", "my_job"]
    assert policy(protect='[{"unit": "llm"}, 42]').protect == ["llm", "42"]


@pytest.mark.parametrize(
    ("params", "hint"),
    [
        ({"need": "1G", "max_used": "1%"}, "not both"),
        ({"max_used": 5}, "no unit"),
        ({"targets": [""]}, "empty"),
        ({"targets": ["container:"]}, "empty"),
        ({"targets": [{"sglang:": None}]}, "Quote"),
        ({"protect": "^jupyter|ollama"}, "regular expression"),
        ({"protect": "['ollama', 'my_job']"}, "not JSON"),
        ({"protect": [3.1]}, "quote it"),
    ],
)
def test_bad_options_are_refused(params, hint):
    with pytest.raises(Failure, match=hint):
        policy(**params)


@pytest.mark.parametrize(
    "text",
    [
        "serve --api-key s3cr3t --port 1",
        "serve --hf-token=s3cr3t --port 1",
        "env AWS_SECRET_ACCESS_KEY=s3cr3t serve --port 1",
        "serve postgres://me:s3cr3t@db --port 1",
        "serve -H Authorization: Bearer s3cr3t --port 1",
        'serve {"password": "s3cr3t"} --port 1',
        "serve hf_s3cr3ts3cr3t --port 1",
    ],
)
def test_secrets_are_masked_and_the_rest_is_kept(text):
    shown = report.masked(text)
    assert "s3cr3t" not in shown and "serve" in shown and shown.endswith("--port 1")
