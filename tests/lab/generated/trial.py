# SPDX-License-Identifier: GPL-3.0-or-later
"""One borrow: set its host up, make the calls that the train role makes, and note what the host shows."""

import contextlib
import json
import subprocess
import time

from ..common import in_cgroup, wait_until
from . import oracle
from .launches import LAUNCHES
from .mishaps import MISHAPS
from .neighbours import NEIGHBOURS
from .oracle import GIB, Facts, Finding, Sight
from .scene import Scene
from .servers import GIB_HELD, SERVERS
from .stage import WORK, within

HEALTH_TIMEOUT = 25
# For a service to answer by itself after the release, and for the product to notice a return.
PATIENCE, NOTICE = 15, 8
REFUSALS = ("not_enough_memory", "blocked")
# The job and the hold leave room for the server, so that one which returns is seen to.
JOB_GIB, HOLD_GIB = 8, 35
EVIDENCE = """{
ps -e --forest -o pid,user,unit:18,uunit:18,args |
    grep -vE 'systemd|sd-pam|dbus|sshd|containerd|docker-proxy|lab-setup| - +- '
journalctl -n 300 -o cat | grep -viE 'session|sshd|publickey|connect|Invoked|target|gen-check' | tail -8
tail -qn 4 $(ls -t /var/tmp/spawn-*.log | head -2) </dev/null
} | cut -c-200"""


class Trial:
    def __init__(self, stage, plan):
        self.stage, self.plan = stage, plan
        self.session = self.token = self.facts = None
        self.rebooted, self.findings = False, []
        self.may_return = "loop" in plan.traits or "health timer" in plan.neighbours

    @property
    def outcome(self):
        """`stopped`, `unloaded` or `refused`; None if it did not come to a pause."""
        pause = self.facts and self.facts.pause
        if not pause:
            return None
        if pause["failed"] or not pause["paused"]:
            return "refused"
        return "unloaded" if all(item["kind"] == "models" for item in pause["paused"]) else "stopped"

    def run(self):
        self.set_up()
        try:
            self.borrow()
        finally:
            self.log_out()
        return self.verdict()

    def set_up(self):
        self.stage.prepare()
        self.host, plan = self.stage.host, self.plan
        self.stage.managers |= {plan.owner, plan.borrower}
        self.scene = scene = Scene(self.stage, plan)
        LAUNCHES[plan.launch].build(scene, SERVERS[plan.server][0](scene))
        scene.start()
        wait_until(scene.services[scene.front].answers, 40, "the server to start")
        scene.load()
        for name in plan.neighbours:
            NEIGHBOURS[name].build(scene)
        for name, service in scene.services.items():
            wait_until(service.answers, 60, f"{name} to start")
        words = {name: service.words for name, service in scene.services.items()}
        words[scene.front] = [*words[scene.front], *scene.words]
        part_of = {name: service.part_of for name, service in scene.services.items() if service.part_of}
        self.facts = Facts(words, scene.front, part_of, self.look(), held_before=self.device()["held_bytes"])
        for name, sight in self.facts.before.items():
            assert sight.answers and len(sight.pids) == bool(scene.services[name].program), (name, sight)
        assert self.facts.held_before >= GIB_HELD * GIB, self.stage.ledger()

    def borrow(self):
        plan, facts, device = self.plan, self.facts, self.device()
        self.log_in()
        self.token = self.must("gpu_lease", devices=device["id"])["token"]
        need = f"{device['free_bytes'] // GIB + GIB_HELD - 5}GiB"
        ask = {
            "need": {"need": need},
            "everything": {},
            "exclusive": {"exclusive": True},
            "unload": {"need": need, "method": "unload"},
        }[plan.ask]
        facts.pause = self.call("llm_pause", servers=self.scene.items, health_timeout=HEALTH_TIMEOUT, **ask)
        if not self.may_return:
            facts.free_after_pause = self.device()["free_bytes"]
        if self.outcome == "refused":
            facts.at_refusal = self.look()
            if facts.pause["failed"] and facts.pause.get("reason") not in REFUSALS:
                self.findings.append(Finding("other", f"llm_pause failed: {facts.pause['msg']}"))
        else:
            self.work()
        self.release()

    def work(self):
        plan, by_keeper = self.plan, self.plan.released_by == "keeper"
        if plan.hold:
            self.must("gpu_hold", size=f"{HOLD_GIB}GiB", ttl=1, after_job=True)
        wait = f"touch {WORK}/began; until [ -e {WORK}/done ]; do sleep 0.2; done"
        job = ["simgpu", "hold", f"{self.scene.device}={JOB_GIB}G", "--", "sh", "-c", wait]
        self.must("gpu_process", command=job, state="started", release_on_exit=by_keeper)
        wait_until(self.stage.file(f"{WORK}/began").exists, 60, "the job to begin")
        self.facts.explained = set(MISHAPS[plan.mishap].strike(self))
        self.facts.rebooted = self.rebooted
        if not self.rebooted and (self.may_return or plan.mishap == "owner restarts"):
            self.facts.returned = within(3, lambda: self.device()["held_bytes"] > (JOB_GIB + 10) * GIB, 0.2)
            if self.facts.returned:
                time.sleep(1)  # each look at the status costs more than this wait
                within(NOTICE, self.status_tells_of_a_return, 0.7)
        self.scene.write("done", "")
        if by_keeper and not within(4 * HEALTH_TIMEOUT, self.keeper_is_done):
            self.findings.append(Finding("other", "the keeper did not release the lease"))

    def release(self):
        facts = self.facts
        facts.releases.append(self.call("gpu_lease", state="released"))
        facts.at_release = self.look()
        self.settle()
        if pending := facts.releases[0].get("pending"):
            # As the failure advises. Only then is there a receipt.
            names = [step["name"] for step in pending]
            facts.releases.append(
                self.call("gpu_lease", state="released", forget=names if self.stage.records() else None)
            )
        elif facts.releases[0]["failed"]:
            self.findings.append(Finding("other", f"the release failed: {facts.releases[0]['msg']}"))

    def verdict(self):
        facts = self.facts
        if self.plan.owner == "bob" or "bob's services" in self.plan.neighbours:
            self.stage.await_logout("bob")
        facts.after = self.look(wake=True)
        facts.scripts = {name: self.stage.copies(name) for name in self.scene.scripts}
        facts.held_after = self.device()["held_bytes"]
        return [*self.findings, *oracle.judge(facts)]

    # The controller.

    def call(self, module, **args):
        return self.host.call(module, user=self.plan.borrower, lease="generated", token=self.token, **args)

    def must(self, module, **args):
        result = self.call(module, **args)
        assert not result["failed"], f"{module} failed: {result['msg']}"
        return result

    def log_in(self):
        """The session that Ansible's shared connection keeps open between its calls."""
        argv = in_cgroup(self.host.lab.controller, [*self.host.ssh_argv(self.plan.borrower), "echo; exec cat"])
        self.session = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.session.stdout.readline()

    def log_out(self):
        if self.session:
            self.session.communicate(timeout=60)
        self.session = None

    def status_tells_of_a_return(self):
        return oracle.SAYS_RETURNED.search(json.dumps(self.host.call("gpu_info", user=self.plan.borrower)))

    def keeper_is_done(self):
        """Or has failed. The record only tells when to stop waiting: no verdict rests on it."""
        with contextlib.suppress(OSError, ValueError):
            records = [json.loads(path.read_text()) for path in self.stage.records()]
            return not records or any(step.get("error") for record in records for step in record["steps"])
        return False

    # Looking.

    def device(self):
        return self.stage.ledger()["devices"][self.scene.device]

    def look(self, wake=False):
        sights = {}
        for name, service in self.scene.services.items():
            if wake:
                service.wake()
            sights[name] = Sight(
                service.answers(), tuple(self.stage.copies(*service.program) if service.program else ())
            )
        return sights

    def settle(self):
        """Give what is down the time to come back, unless both its cause and the product's word for it are there."""
        facts = self.facts

        def settled(sights):
            return all(name in facts.explained and oracle.is_named(facts, name) for name in oracle.down(facts, sights))

        if not settled(facts.at_release):
            within(PATIENCE, lambda: settled(self.look(wake=True)), 0.3)

    def evidence(self):
        lines = []
        if facts := self.facts:
            for result in (facts.pause, *facts.releases):
                lines += [result.get("msg") or result.get("summary") or "", *map(str, result.get("warnings") or ())]
            lines.append(f"receipt: {json.dumps({key: facts.receipt.get(key) for key in ('paused', 'missing')})}")
            lines += [f"{name}: {facts.before[name]} became {sight}" for name, sight in facts.after.items()]
        if self.stage.host and self.stage.host.pid:
            lines.append(self.stage.host.out(EVIDENCE, check=False))
            lines.append(self.stage.host.out("tmux capture-pane -pJ | grep . | tail -8", self.plan.owner, check=False))
        return "\n".join(f"    {line}" for text in lines for line in text.splitlines())
