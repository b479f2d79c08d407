# SPDX-License-Identifier: GPL-3.0-or-later
"""The story's steps. Each returns a line about what it saw, or raises Fault.

Memory is judged by how the device's own figure moves, in blocks that are large beside a runtime's rounding. A context's
size is never assumed.
"""

import http.client
import json
import os
import random
import socket
import sys

from . import GIB, MIB, Fault, NotRun, boxes, readings, require, wheels
from .product._probe import devices
from .product._probe.access import variables
from .product._system import files
from .product._system.errors import Failure
from .product._system.quantities import show_size
from .stage import START_SECONDS, Program

VISIBLE = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "ROCR_VISIBLE_DEVICES", "ascend": "ASCEND_RT_VISIBLE_DEVICES"}
LEAST_FREE, LARGEST_BLOCK, LARGEST_CONTEXT = 3 * GIB, 2 * GIB, 2 * GIB
# Other accounts see these names while the story runs.
BORROW, HOLD, BOX, RECORDING = (f"hardware-{name}" for name in ("borrow", "hold", "container", "usage"))


class Steps:
    def __init__(self, stage, report, options):
        self.stage, self.report, self.options = stage, report, options
        self.images, self.sample, self.highest = [], None, None

    def driver(self):
        try:
            found = devices.read_devices(self.options.device or "all")
        except Failure as failure:  # its advice to use system memory is not for this command
            raise Fault(failure.msg.partition(" To use system memory")[0]) from None
        self.found = [device for device in found if device.vendor in VISIBLE]
        require(self.found, "This host has no NVIDIA, AMD or Ascend device.")
        return ", ".join(f"{device.label} with {show_size(device.total_bytes)}" for device in self.found)

    def tools(self):
        stage = self.stage
        wheels.provide(self.options.wheels, stage.site)
        ansible = stage.run([sys.executable, "-c", "import ansible.release as r; print(r.__version__)"])
        require(not ansible.returncode, f"Ansible does not start: {ansible.stderr[-1000:]}")
        try:
            self.torch = Program(stage, "describe").abandon()[1].event("torch")
        except Fault as fault:
            raise Fault(f"{sys.executable} cannot import torch. Run this with a Python that can. {fault}") from None
        versions = {"ansible-core": ansible.stdout.strip(), "torch": self.torch["version"]}
        self.report.versions.update(versions, torch_runtime=self.torch["runtime"])
        stage.vendor = self.torch["vendor"]
        self.found = [device for device in self.found if device.vendor == stage.vendor]
        require(self.found, f"torch {versions['torch']} is built for {stage.vendor or 'the CPU'}, not for this device.")
        return ", ".join(f"{name} {version}" for name, version in versions.items())

    def choose(self):
        """As a user's `pick` would, so it passes over what a lease has claimed."""
        stage = self.stage
        env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", **os.environ}
        allowed = [device.id for device in self.found if self.options.device or variables.may_show(env, device)]
        require(allowed, f"{VISIBLE[stage.vendor]} hides every device.")
        if not self.options.device:
            pick = {"count": 1, "free": f"{LEAST_FREE}B", "pause": False}
            picked = stage.attempt("gpu_lease", check=True, lease=BORROW, devices=allowed, pick=pick)
            require(not picked.get("failed"), f"{picked.get('msg')} Try again when one is free.")
            allowed = picked["devices"]
        info = stage.call("gpu_info", devices=allowed[:1])
        (self.device,) = info["devices"]
        self.id, free = self.device["id"], self.device["free_bytes"] or 0
        require(free >= LEAST_FREE, f"It takes {show_size(LEAST_FREE)}, and only {show_size(free)} are free.")
        self.block = min(LARGEST_BLOCK, free // (256 * MIB) * 64 * MIB)
        self.slack = self.block // 4
        by_uuid = stage.vendor == "nvidia" and self.id.startswith(("GPU-", "MIG-"))
        stage.visible = {VISIBLE[stage.vendor]: self.id if by_uuid else self.device["runtime_id"]}
        require(all(stage.visible.values()), f"The runtime has no name for {self.id}.")
        # It keeps the driver open. Without persistence mode, every call would otherwise wait for it to start.
        self.sample = devices.sampler([self.id])
        self.idle = self.used()
        others = self.idle - self.device["idle_bytes"] > self.slack
        shared = " Others use it, and a step can fail if their memory changes." if others else ""
        return f"Device {self.device['index']}, with {show_size(free)} free; blocks of {show_size(self.block)}.{shared}"

    def used(self):
        used = self.sample()[0].used_bytes
        require(used is not None, "The driver gives no figure for the memory in use.")
        return used

    def reaches(self, level, when, *, context=False):
        """Wait until this much is in use, with or without a new context on top. Returns the figure."""
        low, high, seen = level - self.slack, level + (LARGEST_CONTEXT if context else self.slack), []

        def there():
            seen.append(self.used())
            return low <= seen[-1] <= high

        def complaint():
            return f"{when}, {seen[-1] // MIB} MiB are in use, and not {max(0, low) // MIB} to {high // MIB}."

        self.stage.wait(there, complaint)
        return seen[-1]

    def more_than_is_free(self):
        """A need that is met once one block has come back, and not before."""
        return f"{self.sample()[0].free_bytes + self.block // 2}B"

    def compare(self, when, server=None):
        for _attempt in range(3):  # someone may allocate between two looks
            reading = readings.take(self.stage, self.device, [device.id for device in self.found], when, server)
            if not (problems := readings.disagreements(reading)):
                break
        self.report.readings.append(reading)
        require(not problems, "\n".join(problems))
        return reading

    def read(self):
        tool = self.compare("at the start")["tool"]
        sources = {
            "nvidia": tool["output"].partition("\n")[0].rpartition(", ")[2],
            "amd": files.read_text("/sys/module/amdgpu/version") or "the kernel's",
            "ascend": tool["output"].partition("Version:")[2].partition("|")[0].strip(),
        }
        self.report.versions["driver"] = version = sources[self.stage.vendor]
        return f"gpu_info agrees with {tool['name']} and with the raw readings. Driver: {version}."

    def record(self):
        options = {"lease": RECORDING, "devices": self.id, "interval": "200ms", "ttl": self.stage.lifetime}
        require(self.stage.call("gpu_monitor", **options)["running"], "The recorder is not running.")
        return "The recorder has its first sample."

    def ask_server(self):
        """Its pid, if it answers from its weights."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
        try:
            connection.request("GET", "/health")
            answer = json.load(connection.getresponse())
            return answer["weight"] == 1 and answer["pid"]
        except (OSError, ValueError, http.client.HTTPException):
            return None
        finally:
            connection.close()

    def serve(self):
        self.base, self.port = self.used(), _free_port()
        self.server = Program(self.stage, "server", self.block, self.port)
        self.server_pid, output = self.server.abandon()
        self.runtime = output.event("serving")
        require(self.ask_server() == self.server_pid, f"The server does not answer:\n{output.tail}")
        self.highest = self.reaches(self.base + self.block, "With the server up", context=True)
        return f"Our server answers, and {show_size(self.highest - self.base)} more are in use."

    def attribute(self):
        total, theirs = self.device["total_bytes"], self.runtime["total_bytes"]
        reading = self.compare("with the server up", self.server_pid)
        # A runtime leaves out what the driver and ECC reserve.
        require(0.8 * total <= theirs <= 1.05 * total, f"The device has {total} bytes by gpu_info, {theirs} by torch.")
        held = reading["server"]["used_bytes"]
        if not held:
            return "The driver does not say what the server holds, as in a container."
        require(self.block <= held <= self.block + LARGEST_CONTEXT, f"It took {self.block} bytes, and is given {held}.")
        return f"gpu_info credits the server with {show_size(held)}."

    def start_job(self, name, *, python=(sys.executable,), **settings):
        """Returns once the job runs, before it uses the device."""
        job = Program(self.stage, "job", self.block // 2)
        settings = {"env": self.stage.torch_env, "chdir": str(self.stage.programs), "pause": False, **settings}
        play = self.stage.train(name=name, devices=self.id, command=[*python, *job.arguments], **settings)
        play.event("started")
        return job, play

    def trains(self, job, play):
        before = self.used()
        job.tell("go")
        facts = play.event("trained")
        first, *_between, last = facts["losses"]
        require(facts["count"] == 1, f"The job was given one device, and torch sees {facts['count']}.")
        require(last < first / 2, f"The loss did not fall: {facts['losses']}.")
        # cuBLAS and its kernels come on top of the context, and are large on some cards.
        self.stage.wait(lambda: self.used() >= before + self.block // 2 - self.slack // 2, "It uses another device.")
        return f"The loss fell from {first:.2g} to {last:.2g}, in {show_size(self.used() - before)}."

    def pause(self):
        # With no `auto` in the list, nothing else can be paused. The plan is checked all the same.
        servers = [{"process": self.server.name, "health_url": f"http://127.0.0.1:{self.port}/health"}]
        settings = {"servers": servers, "need": self.more_than_is_free(), "health_timeout": START_SECONDS}
        plan = self.stage.call("llm_pause", check=True, lease=BORROW, devices=self.id, **settings)
        planned = [(step["pid"], step["kind"], step["also_stopped"]) for step in plan["paused"]]
        require(planned == [(self.server_pid, "process", [])], f"The plan is not our server alone: {plan['summary']}")
        self.job, self.play = self.start_job(BORROW, pause=True, **settings)
        require(not self.ask_server(), "The job runs, and the server still answers.")
        freed = self.highest - self.reaches(self.base, "With the server paused")
        return f"train.yml paused it, which freed {show_size(freed)}."

    def train(self):
        return self.trains(self.job, self.play)

    def kill(self):
        require(self.play.running(), f"train.yml ended before its job:\n{self.play.tail}")
        self.play.kill()
        leases = self.stage.call("gpu_info", devices=self.id)["leases"]
        jobs = [lease["job"] for lease in leases if lease["name"] == BORROW and lease["job"]]
        require(jobs and jobs[0]["running"], "The job ended with the controller.")
        require(not self.ask_server(), "The server came back while the job ran.")
        return "The controller was killed, and the job goes on."

    def receipt(self, name):
        def written():
            return [receipt for receipt in self.stage.records("receipt.json") if receipt["name"] == name]

        def complaint():
            errors = [step.get("error") for record in self.stage.records() for step in record["steps"]]
            return f"The lease did not end. {' '.join(filter(None, errors))}"

        (receipt,) = self.stage.wait(written, complaint, START_SECONDS)
        lines = "\n".join(receipt["log_tail"])
        require(receipt["exit_code"] == 0 and "finished" in lines, f"Exit code {receipt['exit_code']}:\n{lines}")
        return receipt

    def restore(self):
        self.job.tell("stop")
        receipt = self.receipt(BORROW)
        pid, paused = self.ask_server(), receipt["paused"]
        require(pid, f"The lease has ended, and the server does not answer: {receipt['warnings']}")
        require([(one["pid"], one["healthy"]) for one in paused] == [(pid, True)], f"Pid {pid} answers, but: {paused}")
        require([usage["id"] for usage in receipt["usage"]] == [self.id], "The receipt has no usage for the device.")
        self.reaches(self.base + self.block, "With the server back", context=True)
        return (
            f"With no controller, the server is back with its memory, after {paused[0]['downtime_seconds']:.0f}s away."
        )

    def hold_call(self, **options):
        return self.stage.call("gpu_hold", **{"lease": HOLD, "devices": self.id, "ttl": self.stage.lifetime, **options})

    def hold(self):
        self.base, size = self.used(), 2 * self.block
        held = self.hold_call(size=f"{size}B")["held_bytes"]
        require(held == size, f"It holds {held} bytes, and not {size}.")
        self.holding = self.reaches(self.base + size, "With the hold", context=True)
        return f"{show_size(size)} are held, with a context of {show_size(max(0, self.holding - self.base - size))}."

    def lend(self):
        whole = self.device["single_context"]  # a hold that kept anything would shut the job out
        sizes = {"hold_size": f"{2 * self.block}B", **({} if whole else {"hold_lend": f"{self.block}B"})}
        self.job, self.play = self.start_job(HOLD, hold_after=self.stage.lifetime, **sizes)
        kept = self.reaches(self.base if whole else self.holding - self.block, "During the loan") - self.base
        return f"The hold kept {show_size(max(0, kept))} during a job. {self.trains(self.job, self.play)}"

    def take_back(self):
        self.job.tell("stop")
        self.play.succeed()
        self.reaches(self.holding, "After the job")
        self.hold_call(size=f"{self.block}B")
        self.reaches(self.holding - self.block, "With the hold halved")
        self.hold_call(size=f"{self.block}B", ttl="2s")
        self.reaches(self.base, "After the hold's expiry")
        return "It grew back after the job, shrank when told to, and expired."

    def keep_free(self):
        self.base, size = self.used(), f"{self.device['total_bytes'] + GIB}B"
        refusal = self.stage.attempt("gpu_hold", lease=f"{HOLD}-rest", devices=self.id, size=size, ttl="1m")
        require(refusal.get("reason") == "not_enough_memory", f"More than the device has: {refusal['summary']}")
        keep = self.sample()[0].free_bytes - 2 * self.block
        held = self.hold_call(lease=f"{HOLD}-rest", keep_free=f"{keep}B")["held_bytes"]
        free, drift = self.sample()[0].free_bytes, readings.UNIFIED_DRIFT if self.device["unified"] else readings.DRIFT
        require(held and free >= keep - drift, f"It was to leave {keep} bytes, and holds {held}, leaving {free}.")
        self.hold_call(lease=f"{HOLD}-rest", state="released")
        self.reaches(self.base, "After the hold's release")
        return f"Too much was refused. keep_free held {show_size(held)}, and let go."

    def clear(self):
        self.base, orphan = self.used(), Program(self.stage, "orphan", self.block)
        pid, output = orphan.abandon()
        output.event("holding")
        self.reaches(self.base + self.block, "With the orphan", context=True)
        options = {"devices": self.id, "need": self.more_than_is_free(), "grace": "10s"}
        # The default scope takes in other people's orphans too, so it is only asked what it would do.
        plan = self.stage.attempt("gpu_vram_clear", check=True, **options)
        verdicts = [(one["reason"], one["why"]) for one in plan["cleared"] + plan["spared"] if one["pid"] == pid]
        require(any(one["pid"] == pid for one in plan["cleared"]), f"Ours is no orphan: {verdicts or plan['summary']}")
        result = self.stage.call("gpu_vram_clear", scope="targets", targets=[orphan.name], **options)
        require([one["pid"] for one in result["cleared"]] == [pid], f"Not our orphan alone: {result['summary']}")
        require(not output.running(), "The orphan is still running.")
        self.reaches(self.base, "After the clear")
        return f"Our orphan was recognised and ended, which freed {show_size(result['freed_bytes'])}."

    def container(self):
        stage, image = self.stage, self.options.image
        if stage.vendor == "ascend" and not image:
            raise NotRun("CANN is not shown to a container piece by piece. Name an image with --image.")
        python, volumes, env = (["python3"], [], {}) if image else boxes.own_python(self.torch, stage.torch_env)
        reasons = []
        for engine in boxes.answering(image):
            try:
                name = image or self.empty_image(engine, python, volumes, env)
                return self.in_container(engine, name, python, volumes, env)
            except NotRun as reason:
                reasons.append(str(reason))
        raise (Fault if image else NotRun)(" ".join(reasons))

    def empty_image(self, engine, *python):
        image = f"localhost/gpulease-hardware-{os.urandom(8).hex()}"
        self.images.append((engine, image))
        boxes.make_empty(engine, image, self.stage.folder)
        boxes.require_torch(engine, image, *python)
        return image

    def in_container(self, engine, image, python, volumes, env):
        stage, settings = self.stage, {"image": image, "engine": engine.name, "pull": "never", "network": "none"}
        # A container's name comes from its lease's, and is shared with all of the engine's users.
        name = f"{BOX}-{os.urandom(4).hex()}"
        checked = stage.attempt("gpu_container", state="prepared", lease=name, devices=self.id, **settings)
        if "has no way to pass on" in checked.get("msg", ""):
            raise NotRun(checked["msg"])
        self.base, volumes = self.used(), [*volumes, f"{stage.programs}:{stage.programs}:ro"]
        job, play = self.start_job(name, python=python, volumes=volumes, env=env, **settings)
        trained = self.trains(job, play)
        job.tell("stop")
        play.succeed()
        self.receipt(name)
        self.reaches(self.base, "After the container")
        require(not engine.containers(f"name={name}", stopped_too=True), "The job's container is still there.")
        return f"With {engine.name}, in {self.options.image or 'an empty image'}. {trained}"

    def usage(self):
        stopped = self.stage.call("gpu_monitor", lease=RECORDING, state="stopped")
        (usage,) = stopped["usage"]
        peak, least = usage["peak_used_bytes"], (self.highest or self.idle) - self.slack
        require(peak is not None and least <= peak <= usage["total_bytes"], f"At least {least} were in use: {usage}")
        (run,) = self.stage.call("gpu_usage_info", recorded_by="monitor")["runs"]
        require(run["usage"][0]["peak_used_bytes"] == peak, f"Read back, the file says otherwise: {run['usage']}")
        sensors = ("p95_utilization_percent", "mean_power_watts", "peak_temperature_celsius")
        figures = ", ".join(f"{name} {usage[name]}" for name in sensors)
        return f"{usage['sampled_seconds']:.0f}s recorded, with a peak of {show_size(peak)}; {figures}."


def _free_port():
    """Below those that the kernel hands out, so that no client takes it while the server is paused."""
    for port in random.sample(range(20000, 30000), 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise Fault("No port of 127.0.0.1 can be bound.")
