# SPDX-License-Identifier: GPL-3.0-or-later
"""Headless Chromium, driven over its DevTools pipe. It can resolve no name and listens on no port."""

import base64
import contextlib
import itertools
import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import tempfile

from .common import wait_until

FLAGS = """
--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --hide-scrollbars --disable-sync
--disable-background-networking --disable-component-update --disable-dev-shm-usage --log-level=3
'--host-resolver-rules=MAP * ~NOTFOUND'
"""
# Chromium reads commands from descriptor 3 and answers on 4.
PIPES = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh"]
TIMEOUT = 120


class Browser:
    """One tab. `problems` gathers a page's script errors and whatever its policy blocked."""

    def __init__(self):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        argv = [*PIPES, shutil.which("chromium"), *shlex.split(FLAGS), f"--user-data-dir={self.profile.name}"]
        argv += ["--no-sandbox"] * (os.geteuid() == 0)
        streams, env = (
            {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
            {**os.environ, "TMPDIR": self.profile.name},
        )
        self.process = subprocess.Popen(argv, env=env, start_new_session=True, **streams)
        self.ids, self.unread, self.session = itertools.count(), b"", {}
        self.problems, self.loaded = [], set()

    def __enter__(self):
        with contextlib.ExitStack() as failing:
            failing.push(self)
            tab = self.send("Target.createTarget", url="about:blank")
            self.session = self.send("Target.attachToTarget", targetId=tab["targetId"], flatten=True)
            for domain in ("Runtime", "Log", "Page"):
                self.send(f"{domain}.enable")
            self.send("Page.setLifecycleEventsEnabled", enabled=True)
            self.send("Emulation.setDeviceMetricsOverride", width=1200, height=900, deviceScaleFactor=1, mobile=False)
            failing.pop_all()
        return self

    def __exit__(self, *_):
        os.killpg(self.process.pid, signal.SIGKILL)
        with self.process, self.profile:
            pass

    def send(self, method, **params):
        request = {"id": next(self.ids), "method": method, "params": params, **self.session}
        os.write(self.process.stdin.fileno(), json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != request["id"]:
            pass
        assert "result" in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "Chromium does not answer"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        text, _unused, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        if message.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
            self.problems.append(message["params"])
        elif message.get("method") == "Page.lifecycleEvent" and message["params"]["name"] == "load":
            self.loaded.add(message["params"]["loaderId"])
        return message

    def open(self, page, theme="light"):
        self.problems.clear()
        self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": theme}])
        loader = self.send("Page.navigate", url=page.as_uri())["loaderId"]
        while loader not in self.loaded:
            self._receive()

    def value(self, script):
        answer = self.send("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait_for(self, script):
        """The script's first true value. A page draws on its frames, which come some time after it has loaded."""
        return wait_until(lambda: self.value(script), timeout=TIMEOUT, what=lambda: f"{script}: {self.problems}")

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])
