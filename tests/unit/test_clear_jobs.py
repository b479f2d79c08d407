# SPDX-License-Identifier: GPL-3.0-or-later
"""The planner of gpu_vram_clear on made-up CI runners, with their containers. Nothing here sends a signal."""

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.clear import report
from ansible_collections.gpulease.core.plugins.module_utils._flows.clear.ci import job_of
from ansible_collections.gpulease.core.plugins.module_utils._flows.clear.terms import Claim, Policy, Unit, gauge
from ansible_collections.gpulease.core.plugins.module_utils._probe.attachments import describe
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device, Owner
from unit.test_clear_plan import BOX, BOXED, GIB, SERVICE, Host, policy, under

JENKINS = {"JENKINS_URL": "https://ci.example.org", "NODE_NAME": "gpu1", "EXECUTOR_NUMBER": "0"}
MARKS = {
    "github": lambda n: {"GITHUB_ACTIONS": "true", "RUNNER_TRACKING_ID": f"github_{n}"},
    "gitlab": lambda n: {"CI_JOB_ID": str(n)},
    "buildkite": lambda n: {"BUILDKITE_JOB_ID": str(n)},
    "jenkins": lambda n: {
        **JENKINS,
        "JENKINS_SERVER_COOKIE": "5f0e",
        "BUILD_ID": str(n),
        "BUILD_TAG": f"jenkins-gpu-{n}",
    },
}
GONE, SPARED = {20: "!launcher", 21: "!orphan"}, {21: "llm_server"}


def job(system, number=1, **more):
    return job_of({**MARKS[system](number), **more})


def left(mark, host=None, parent=1, worker=(), **facts):
    """A server with no parent, and its worker, whose title has wiped the mark."""
    host = (host or Host()).add(20, "sglang", parent, server="sglang", job=mark, serves=True, **facts)
    return host.add(21, "sglang::scheduler", 20, a=40, server="sglang", **dict(worker))


@pytest.mark.parametrize("system", MARKS)
def test_a_server_is_an_orphan_once_no_process_of_its_job_has_a_runner_above_it(system):
    def runner(number):
        return Host().add(10, "some-agent").add(30, "pytest", 10, job=job(system, number))

    assert left(job(system), nohup=True, terminal=3).plan() == GONE
    assert left(job(system), runner(2)).plan() == GONE
    assert left(job(system), runner(1)).plan() == SPARED
    assert left(job(system), Host().add(10, "some-agent"), parent=10).plan() == SPARED
    assert left(job(system), Host(callers=frozenset([30])).add(30, job=job(system))).plan() == SPARED
    assert left(job(system), Host().add(10, "tmux: server", job=job(system)), parent=10).plan() == SPARED


@pytest.mark.parametrize(
    "mark",
    [
        None,
        job("github", RUNNER_TRACKING_ID=""),
        job("github", RUNNER_TRACKING_ID="keep-1"),
        job("gitlab", CI_JOB_ID=""),
        job("jenkins", JENKINS_NODE_COOKIE="dontKillMe"),
        job("jenkins", BUILD_ID="dontKillMe"),
        job_of({**JENKINS, "BUILD_ID": "1"}),
    ],
)
def test_a_persons_server_and_one_that_a_job_deployed_on_purpose_are_spared(mark):
    assert left(mark).plan() == SPARED


def test_between_steps_only_a_worker_that_is_older_and_has_no_other_job_can_be_the_jobs():
    assert left(job("github"), Host().add(10, "Runner.Worker")).plan() == SPARED
    assert left(job("github"), Host().add(30, "Runner.Worker")).plan() == GONE
    assert left(job("github"), Host().add(10, "Runner.Worker").add(11, "bash", 10, job=job("github", 2))).plan() == GONE
    assert left(job("github"), Host().add(10, "Runner.Worker", unit="b.service"), unit="a.service").plan() == GONE


def test_gitlabs_shell_shows_no_mark_and_is_the_job_only_under_its_runner():
    live = Host().add(9, "gitlab-runner").add(10, "bash", 9, group=10)
    assert left(job("gitlab"), live, group=10).plan() == SPARED
    assert left(job("gitlab"), Host().add(10, "bash"), parent=10).plan() == {10: "!launcher", **GONE}


def test_a_jenkins_build_has_ended_when_its_executor_runs_a_later_one():
    def agent():
        return Host().add(10, "java", command="java -jar agent.jar")

    step = Host().add(30, "sh", command="sh -c script.sh; echo $? >jenkins-result.txt.tmp", job=job("jenkins"))
    assert left(job("jenkins"), step).plan() == left(job("jenkins"), agent()).plan() == SPARED
    assert left(job("jenkins"), agent().add(30, job=job("jenkins", 2, EXECUTOR_NUMBER="1"))).plan() == SPARED
    assert left(job("jenkins"), agent().add(30, job=job("jenkins", 2))).plan() == GONE


@pytest.mark.parametrize(
    ("unit", "leader", "verdicts"),
    [("actions.runner.a.service", 10, GONE), ("actions.runner.a.service", 20, SPARED), ("cron.service", 10, SPARED)],
)
def test_with_no_mark_only_a_server_that_was_orphaned_in_a_runners_unit_is_left_over(unit, leader, verdicts):
    host = Host(units={(None, unit): Unit(True, (leader,))})
    assert left(None, host, worker={"unit": unit, "owner": Owner("system_unit", unit)}, unit=unit).plan() == verdicts


def test_a_runner_that_is_the_first_process_of_its_container_only_inherits_a_dead_jobs_server():
    assert left(job("github"), Host().add(1, "run.sh", 0), session=1).plan() == GONE


def test_a_live_jobs_background_work_is_spared_by_other_jobs_and_not_by_itself():
    host = Host().add(10, "Runner.Worker").add(20, a=40, job=job("github")).add(30, "bash", 10, job=job("github"))
    assert host.plan() == {20: "supervised"}
    host.facts["callers"] = frozenset([30, 10])
    assert host.plan() == {20: "!orphan"}


def test_a_dead_jobs_launcher_stays_for_what_is_protected_kept_or_on_another_device():
    def suite(**child):
        return left(job("github"), Host().add(10, "pytest", job=job("github")), 10).add(30, "child", 10, **child)

    assert suite().plan() == {10: "!launcher", 30: "!orphan", **GONE}
    assert suite().plan(protect=["child"]) == suite(b=9).plan() == GONE
    assert suite(job=job("github", RUNNER_TRACKING_ID="")).plan() == GONE
    assert left(job("github")).add(22, "sglang::scheduler", 20, b=40, server="sglang").plan() == {21: "spans"}


def test_a_target_takes_only_launchers_that_nobody_watches():
    assert under("bash").plan(targets=["20"]) == {10: "!launcher", 20: "!target"}
    assert left(None, nohup=True).plan(targets=["sglang::"]) == {20: "!launcher", 21: "!target"}
    assert left(None, terminal=3).plan(targets=["sglang::"]) == {21: "!target"}
    for watched in (under("bash", nohup=True), under("node", serves=True), under("ollama", {"server": "ollama"})):
        assert watched.plan(targets=["20"]) == {20: "!target"}


@pytest.mark.parametrize("name", ["torchrun", "mpirun", "VLLM::EngineCore"])
def test_the_sockets_of_a_distributed_launcher_or_a_worker_spare_nothing(name):
    assert under(name, serves=True).plan()[20] == "!orphan"


def test_what_a_container_left_behind_is_an_orphan_and_is_signalled():
    host = Host(defunct=frozenset([BOX.id])).add(20, a=40, owner=BOXED, server="vllm")
    assert host.plan() == {20: "!orphan"} and not host.verdicts[0].whole


@pytest.mark.parametrize(
    ("devices", "pattern", "ends"),
    [(["a"], "ci_*", True), ([], "ci_*", True), (["b"], "ci_*", False), (["a"], "*", False), ([], "*_7", False)],
)
def test_an_idle_container_goes_if_it_is_named_and_not_given_only_other_devices(devices, pattern, ends):
    host = Host(containers={BOX.id: BOX._replace(devices=devices)})
    assert host.plan(targets=[pattern]) == ({"ci_7": "!target"} if ends else {})


def test_a_named_container_goes_from_a_clear_device_but_not_if_it_works_elsewhere_or_we_run_in_it():
    def host(**facts):
        return Host(containers={BOX.id: BOX}, **facts)

    assert host().add(50, a=1, owner=BOXED).plan(targets=["ci_*"]) == {50: "!target"}
    assert host().add(50, b=9, owner=BOXED).plan(targets=["ci_*"]) == {}
    assert host().plan(targets=["ci_*"], protect=["ci_7"]) == {"ci_7": "protect"}
    assert host(own_container=BOX.id).plan(targets=["ci_*"]) == {"ci_7": "ancestor"}


def test_targets_never_reach_a_compositor_or_a_browser():
    host = Host().add(20, "sway", a=9).add(30, "firefox", a=9).add(40, "viewer", 20, a=9)
    assert host.plan(targets=["sway", "firefox", "viewer"]) == {20: "desktop", 30: "desktop", 40: "!target"}


def test_a_server_that_the_driver_does_not_list_may_hold_what_a_daemon_may_not():
    assert Host().add(20, opens="a", server="vllm").failure(leak=30) == "blocked"
    assert Host().add(20, "nvidia-persistenced", opens="a").failure(leak=30) == "unattributed_memory"
    listed = Host().add(20, opens="a", server="vllm").add(21, parent=20, a=40, server="vllm")
    assert listed.failure(leak=30) == "unattributed_memory"


@pytest.mark.parametrize(("used", "fault"), [(6, False), (30, True)])
def test_what_an_idle_ascend_chip_may_use_is_no_fault_of_the_host(used, fault):
    chip = Device("a", 0, "ascend", "A", False, 64 * GIB, used * GIB, (64 - used) * GIB)
    failure = report.shortfall(gauge(chip, [], Policy()), [], Policy(), [])
    assert failure.details.get("host_fault", False) == ("reboot" in failure.msg) == fault


def test_a_pattern_for_containers_reaches_no_program_and_no_unit():
    host = Host(containers={BOX.id: BOX}).add(20, "ci_bootstrap", a=9, terminal=3, command="run container:ci_7")
    host.add(30, a=9, owner=Owner("user_unit", "ci_judge.service"))
    for targets in ("container:ci_*", "container:ci_7", [{"container": "ci_*"}]):
        assert host.plan(targets=policy(targets=targets).targets) == {20: "terminal", 30: "service", "ci_7": "!target"}
    assert "ci_7" not in host.plan(targets=["container:*"])


def test_a_target_in_a_service_takes_what_would_be_of_no_use_without_it():
    def service(name, server=None):
        return under(name, {"owner": SERVICE, "server": server}, server=server)

    whole, worker = {10: "!launcher", 20: "!target"}, {20: "!target"}
    assert service("vllm", "vllm").plan(targets=["runner"]) == service("vllm", "vllm").plan(targets=["20"]) == whole
    assert service("app").plan(targets=["runner"]) == whole and service("app").plan(targets=["20"]) == worker
    assert service("ollama", "ollama").plan(targets=["runner"]) == service("jupyter").plan(targets=["runner"]) == worker


@pytest.mark.parametrize(
    ("vendor", "given", "variables", "ends"),
    [
        ("nvidia", "ab", ["CUDA_VISIBLE_DEVICES=1"], False),
        ("nvidia", "ab", ["CUDA_VISIBLE_DEVICES=GPU-b"], False),
        ("nvidia", "", ["CUDA_VISIBLE_DEVICES=1"], False),
        ("nvidia", "ab", ["CUDA_VISIBLE_DEVICES=1,0"], True),
        ("nvidia", "a", ["CUDA_VISIBLE_DEVICES=0"], True),
        ("nvidia", "ab", ["CUDA_VISIBLE_DEVICES="], True),
        ("amd", "ab", ["HIP_VISIBLE_DEVICES=1"], False),
        ("amd", "ab", ["ROCR_VISIBLE_DEVICES=1", "HIP_VISIBLE_DEVICES=0"], False),
        ("ascend", "ab", ["ASCEND_RT_VISIBLE_DEVICES=1"], False),
    ],
)
def test_an_idle_container_stays_if_its_variables_keep_it_to_other_devices(vendor, given, variables, ends):
    devices = [Device(n, 0, vendor, n, False, 1, 0, 1, nodes=(f"/dev/{n}",), runtime_id=f"GPU-{n}") for n in "ab"]
    inspected = {"Id": BOX.id, "Name": "/ci_7", "State": {"Pid": 50}, "Config": {"Env": variables}}
    inspected["HostConfig"] = {"Devices": [{"PathOnHost": f"/dev/{name}"} for name in given]}
    host = Host(vendor=vendor, containers={BOX.id: describe(BOX.engine, inspected, devices)})
    assert (host.plan(targets=["container:ci_*"]) == {"ci_7": "!target"}) == ends


def test_a_container_stays_while_another_live_job_is_attached_to_it():
    def verdicts(parent, busy=False, facts=(), **client):
        host = Host(containers={BOX.id: BOX}, clients={BOX.id: [30]}, **dict(facts)).add(10, "some-agent")
        host.add(50, a=30 * busy, owner=BOXED).add(30, "docker", parent, **client)
        return list(host.plan(targets=["container:ci_*"]).values())

    assert verdicts(10, job=job("github")) == verdicts(10, True, job=job("github")) == ["supervised"]
    assert verdicts(1, facts={"markers": {"job1": Claim("runner-b")}}, marker="job1") == ["supervised"]
    assert verdicts(1, job=job("github")) == verdicts(10) == ["!target"]
    assert verdicts(10, facts={"callers": frozenset([30])}, job=job("github")) == ["!target"]


def test_a_failure_says_when_only_root_can_help_and_never_suspects_a_recorder():
    def message(host, leak=0):
        host.plan(leak)
        return report.shortfall(gauge(host.device, host.verdicts, Policy()), host.verdicts, Policy(), []).msg

    left = message(Host(defunct=frozenset([BOX.id])).add(20, a=40, owner=BOXED, uid=0))
    assert "Only root" in left and "targets 20" in left and "Wait" not in left
    assert "root" not in message(Host().add(20, a=40, uid=0, terminal=3))
    host = Host(markers={"step": Claim("ci")}).add(20, opens="a", nohup=True)
    unclear = message(host.add(30, opens="a", marker="step", command="python3 main recorder /s/leases/ci.1 step"), 30)
    assert "pid 20" in unclear and "pid 30" not in unclear
