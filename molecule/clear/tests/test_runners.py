# SPDX-License-Identifier: GPL-3.0-or-later
"""The CI recipe, as docs/recipes.md has it, run by a runner's ordinary account; and what containers leave."""

import io
import re
import tarfile
import uuid
from importlib.util import find_spec
from pathlib import Path

import yaml
from lab import REPO, wait_until
from lab.llm import SERVERS, await_health, held, standin

SECTION = (REPO / "docs/recipes.md").read_text().partition("## A CI runner")[2].partition("\n## ")[0]
RECIPE, WORKFLOW = re.findall(r"```yaml\n(.*?)```", SECTION, re.DOTALL)
JOB = yaml.safe_load(WORKFLOW)["jobs"]["gpu"]
INSTALL, TESTS, GIVE_BACK = (step["run"] for step in JOB["steps"][-3:])
TEMP, CHECKOUT = "/home/carol/temp", "/srv/checkout"
# It needs the memory and the containers' names, and then does what the test has put in `verdict`.
PYTEST = """#!/bin/sh -e
simgpu hold @0=70G @1=70G --seconds 0.01
test -z "$(docker ps -aq --filter name=ci_sglang --filter name=ci_idle --filter name=ci_exited)"
echo collected
exec sh verdict
"""
SUITE = "import subprocess, sys, time; subprocess.Popen(sys.argv[1:]); time.sleep(600)"


def install(host):
    """The workflow's step, but for its download: this machine's Ansible, and this checkout."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        parts = {f"ansible_collections/gpulease/core/{n}": REPO / n for n in ("plugins", "roles", "meta", "playbooks")}
        for name in ("gpulease", "ansible", "jinja2", "markupsafe", "yaml", "packaging", "resolvelib"):
            parts[name] = find_spec(name).submodule_search_locations[0]
        parts["jinja2.dist-info"] = next(Path(parts["jinja2"]).parent.glob("[Jj]inja2-*.dist-info"))
        for name, source in parts.items():
            archive.add(source, name, filter=lambda member: None if "__pycache__" in member.name else member)
    host.run(f"mkdir -p {TEMP}/packed {TEMP}/lib && tar -xC {TEMP}/lib", "carol", stdin=data.getvalue())
    host.run(f"python3 -m venv --without-pip {TEMP}/gpulease", "carol")
    host.run(f"echo {TEMP}/lib >$(echo {TEMP}/gpulease/lib/*/site-packages)/lib.pth", "carol")
    program = f"#!{TEMP}/gpulease/bin/python\nimport gpulease.__main__\n"
    host.write(f"{TEMP}/gpulease/bin/gpulease", program, "carol", mode=0o755)
    host.run(INSTALL[INSTALL.index("cat >") :], "carol", env={"RUNNER_TEMP": TEMP})
    host.write("/srv/venv/bin/pytest", PYTEST, mode=0o755)
    host.write(f"{CHECKOUT}/ci/gpu.yml", RECIPE)


def step(host, script, run, how="exec {}"):
    """As the runner runs one."""
    path = f"{TEMP}/{uuid.uuid4().hex}.sh"
    host.write(path, script, "carol")
    env = {
        **marks(run),
        # So that Ansible packs each module once, as in the lab's other plays.
        "GPULEASE_LAB_PACKED": f"{TEMP}/packed",
        "RUNNER_TEMP": TEMP,
        "RUNNER_NAME": "runner-a",
    }
    line = how.format(f"bash --noprofile --norc -eo pipefail {path}")
    return host.run(line, "carol", env=env, cwd=CHECKOUT, check=False, timeout=300)


def marks(run):
    return {"GITHUB_ACTIONS": "true", "RUNNER_TRACKING_ID": f"github_{run}"}


def test_the_recipe_clears_what_a_killed_job_left_and_its_step_tells_the_endings_apart(other):
    gpus = other("nvidia-8")
    host = gpus.host
    install(host)
    host.load_image("python", "docker", "carol")
    host.write("/tmp/suite.py", SUITE)
    server = standin("sglang serve --port 30000", "0=40G,1=20G")
    suite = host.spawn(f"nohup python3 /tmp/suite.py {server}", "carol", env=marks(1))
    mounts = f"-v {SERVERS}:{SERVERS}:ro -v /opt/lab/sim:/opt/lab/sim:ro"
    host.run(f"docker run -d --init --name ci_sglang --gpus device=1 {mounts} localhost/python sleep 600", "carol")
    host.run(f"docker exec -d ci_sglang {standin('sglang serve', '@0=40G')}", "carol")
    idle = {"ci_idle": "--gpus all", "ci_other": "--gpus device=2", "ci_attended": "", "database": ""}
    for name, options in idle.items():
        host.run(f"docker run -d --init --network none --name {name} {options} localhost/python sleep 600", "carol")
    host.run("docker run --network none --name ci_exited localhost/python sleep 0", "carol")
    attached = host.spawn("timeout 600 env CI_JOB_ID=7 docker exec ci_attended sleep 600", "carol")
    host.unit("ci_judge", standin("vllm serve m --port 8000", "0=30G"), "carol")
    elsewhere = host.spawn(standin("sglang serve --port 30001", "2=40G"), "carol", env=marks(0))
    client = host.spawn(["python3", "-c", "import time; time.sleep(600)", "test_sglang.py"], "carol")
    await_health(host, 8000, 30000, 30001)
    wait_until(lambda: held(host, 1) == 60)
    left = [suite.pid, *map(int, host.out("pgrep -f 'sglang serve --port 30000$'").split())]

    # The tests pass, and leave a container where the paused server has to return.
    leave = f"""docker run -d --init --network none --name ci_sglang --gpus device=0 localhost/python simgpu hold @0=70G
until simgpu state | grep -q {70 << 30}; do sleep 0.1; done
"""
    host.write(f"{CHECKOUT}/verdict", leave)
    result = step(host, TESTS, 2)
    assert result.rc == 0 and "collected" in result.stdout, result.stdout + result.stderr
    assert not any(map(host.alive, left)) and not host.http("localhost:30000/health")
    assert (held(host, 0), held(host, 1), held(host, 2)) == (30, 0, 40) and host.http("localhost:8000/health")
    assert set(host.out("docker ps -a --format '{{.Names}}={{.State}}'").split()) == {
        "ci_other=running",
        "ci_attended=running",
        "database=running",
    }
    assert elsewhere.alive() and client.alive() and attached.alive()

    # The same container does not make failed tests pass.
    host.write(f"{CHECKOUT}/verdict", leave + "exit 7")
    result = step(host, TESTS, 5)
    assert result.rc == 7 and "::error title=restore_failed on runner-a::" in result.stdout, result

    # The last step stops tests whose first lines have come through the pipe. What they print is not their reason.
    host.write(f"{CHECKOUT}/verdict", leave + "echo '    reason: probe_failed'; exec sleep 601")
    step(host, TESTS, 3, f"({{}}; echo exited $?) >{TEMP}/live 2>&1 </dev/null &")

    def shown():
        return host.out(f"cat {TEMP}/live", check=False)

    wait_until(lambda: "reason:" in shown(), 200, shown)
    assert host.ok("pgrep -xf 'sleep 601'"), shown()
    assert step(host, GIVE_BACK, 3) and not host.ok("pgrep -xf 'sleep 601'") and host.http("localhost:8000/health")
    wait_until(lambda: "\nexited " in shown(), 200, shown)
    assert re.search("::error title=job_failed on runner-a::.*\nexited 143$", shown()), shown()

    host.run("simgpu fault mismatch")
    result = step(host, TESTS, 4)
    assert result.rc == 123 and re.search("probe_failed on runner-a::.*mismatch", result.stdout), result


def test_an_unmarked_server_in_a_runners_unit_is_left_over_unless_it_was_restored_there(gpus, reasons):
    host = gpus.host
    left, restored = (standin(f"sglang serve --port 3000{n}", f"{n}=30G") for n in range(2))
    host.write(
        "runsvc.sh", f"(env -i PATH=$PATH {left} &); (setsid env -u INVOCATION_ID {restored} &); sleep 600", "alice"
    )
    gpus.cleanups.append(("systemctl --user stop actions.runner.a", "alice"))
    host.unit("actions.runner.a.service", "sh runsvc.sh", "alice")
    await_health(host, 30000, 30001)
    result = gpus.clear()
    assert sorted(reasons(result["cleared"]).values()) == ["launcher", "orphan"], result
    assert host.http("localhost:30001/health") and host.active("actions.runner.a", "alice") and not held(host)


def test_workers_in_the_control_group_of_a_removed_container_are_orphans(gpus, reasons):
    scope = f"systemd-run --scope --collect --unit docker-{'ab' * 32} {{}}"
    left = gpus.orphan("0=22G --title VLLM::Worker", "root", scope)
    running = gpus.container("docker", "root", "serving", "@0=20G", "--gpus device=0")
    result = gpus.clear(user="root", need="50G")
    assert reasons(result["cleared"]) == {left: "orphan"} and reasons(result["spared"]) == {running: "container"}


def test_in_a_rented_pod_an_orphan_is_cleared_and_the_rest_counts_as_the_servers(fresh, reasons):
    pod = fresh("nvidia-1", pod=True)
    pod.spawn(standin("vllm serve m --port 8000", "0=30G"))
    orphan = int(pod.out("setsid simgpu hold 0=45G --title VLLM::EngineCore --detach 2>/dev/null"))
    await_health(pod, 8000)
    result = pod.call("gpu_vram_clear", user="root")
    assert not result.get("failed") and reasons(result["cleared"]) == {orphan: "orphan"}, result
    assert "45 GiB) [unmatched]" not in result["summary"]
    assert "30 GiB; what was spared may hold it" in result["summary"] and pod.http("localhost:8000/health")


def test_a_program_in_a_scope_of_its_own_is_kept(gpus, reasons):
    kept = gpus.orphan("0=22G", "root", "systemd-run --scope --collect --unit embedder env CI_JOB_ID=7 {}")
    left = gpus.orphan("0=22G", "root")
    result = gpus.clear(user="root", need="50G")
    assert reasons(result["cleared"]) == {left: "orphan"} and reasons(result["spared"]) == {kept: "kept"}
