# SPDX-License-Identifier: GPL-3.0-or-later
"""What one borrow's parts have set up on a stage: the services, and how their owner starts the server."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .stage import DEVICES, TOOLS, WORK

PORT = 8001


@dataclass
class Service:
    """Something that answers before the borrow."""

    name: str
    answers: Callable  # asks, and changes nothing
    words: list = field(default_factory=list)  # by any of these, the product has named it
    program: tuple = ()  # how Stage.copies finds it
    part_of: str = ""  # a model is down whenever its server is, and is not counted again
    wake: Callable = lambda: None  # what a client does before it expects an answer


class Scene:
    def __init__(self, stage, plan):
        self.stage, self.plan, self.host, self.owner = stage, plan, stage.host, plan.owner
        self.random = plan.details()
        self.device = DEVICES[plan.profile]
        self.services = {}
        self.front = "server"  # the service that clients know
        self.words = []  # the launch's names for the server
        self.scripts = []  # none of these may come to run twice
        self.start = self.load = self.remove_model = lambda: None
        self.unit = self.engine = self.container = self.items = self.revive = None

    def serve(self, name, port, words=(), program=(), path="/health", **more):
        def answers():
            return bool(self.host.http(f"127.0.0.1:{port}{path}", timeout=5))

        self.services[name] = Service(name, answers, [str(port), *words], program, **more)

    def web(self, name, port, words=()):
        """Adds a small web server, and returns its command line."""
        self.serve(name, port, words, ("busybox", str(port)), path="/manager.py")
        return f"busybox httpd -f -p {port} -h {TOOLS}"

    def write(self, name, text, mode=0o644):
        path = self.stage.file(f"{WORK}/{name}")
        path.write_text(text)
        path.chmod(mode)
        return f"{WORK}/{name}"

    def add_unit(self, name, text, user=None, **options):
        self.stage.managers.add(user or self.owner)
        return self.host.unit(name, text, user or self.owner, **options)

    def systemctl(self):
        return "systemctl" + " --user" * (self.owner != "root")

    def as_owner(self, line):
        """In a login session of its own, which then ends."""
        return self.host.ssh(line, self.owner)

    def device_flags(self, engine):
        if self.plan.profile == "strix-halo":
            return "--device /dev/kfd --device /dev/dri"
        return "--gpus all" if engine == "docker" else "--device nvidia.com/gpu=all"
