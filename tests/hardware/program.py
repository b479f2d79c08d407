# SPDX-License-Identifier: GPL-3.0-or-later
"""All that uses torch: the server, the job and the orphan. Each runs as a copy with a name of its own.

Its arguments are ROLE VENDOR SECONDS [BYTES [PORT]]. It is steered by files beside it: `NAME.go`, `NAME.stop`, and
`NAME.run`, without which it exits. So does it after SECONDS, in case the story was killed.
"""

import http.server
import importlib
import importlib.util
import json
import os
import socketserver
import sys
import threading
import time

MARK = "@hardware"


def say(event, **facts):
    print(MARK, json.dumps({"event": event, **facts}), flush=True)


def told(word):
    return os.path.exists(f"{os.path.splitext(sys.argv[0])[0]}.{word}")


def leave_when_over(seconds):
    deadline = time.monotonic() + seconds
    while told("run") and time.monotonic() < deadline:
        time.sleep(0.1)
    os._exit(3)


class Device:
    """The only one that this process is shown."""

    def __init__(self, vendor):
        self.torch = importlib.import_module("torch")
        self.name = "npu" if vendor == "ascend" else "cuda"  # ROCm's torch says cuda too
        if vendor == "ascend":
            importlib.import_module("torch_npu")
        self.runtime = getattr(self.torch, self.name)

    def take(self, size):
        block = self.torch.ones(size // 4, device=self.name)
        self.runtime.synchronize()
        return block

    def facts(self):
        return {"count": self.runtime.device_count(), "total_bytes": self.runtime.mem_get_info()[1]}


def describe(vendor):
    """Needs no device. The folders are those from which this torch runs."""
    torch = importlib.import_module("torch")
    builds = {"amd": torch.version.hip, "nvidia": torch.version.cuda}
    if importlib.util.find_spec("torch_npu"):
        builds = {"ascend": importlib.import_module("torch_npu").__version__}
    vendor = next((name for name, version in builds.items() if version), None)
    with open("/proc/self/maps") as maps:
        mapped = {line.split(None, 5)[5].strip() for line in maps if " /" in line}
    say(
        "torch",
        version=str(torch.__version__),
        vendor=vendor,
        runtime=builds.get(vendor),
        libraries=sorted(path for path in mapped if ".so" in os.path.basename(path)),
        path=[folder for folder in sys.path[1:] if os.path.isdir(folder)],
    )


def server(vendor, size, port):
    """Like an LLM server, it listens once its weights are loaded, and reads them to answer."""
    device = Device(vendor)
    weights = device.take(size)

    class Handler(http.server.BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self):
            body = json.dumps({"pid": os.getpid(), "weight": weights[-1].item()}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *words):
            pass

    # Not HTTPServer, which looks up its own name, and waits long for that where there is no network.
    socketserver.TCPServer.allow_reuse_address = True
    with socketserver.TCPServer(("127.0.0.1", port), Handler) as listener:
        say("serving", **device.facts())
        listener.serve_forever()


def job(vendor, size):
    """It waits before its first use of the device, so that what the lease freed can be measured."""
    say("started")
    while not told("go"):
        time.sleep(0.05)
    device = Device(vendor)
    torch, block = device.torch, device.take(size)
    torch.manual_seed(0)
    inputs = torch.randn(4096, 256, device=device.name)
    teacher, model = (torch.nn.Linear(256, 1, device=device.name) for _role in range(2))
    wanted = teacher(inputs).detach()

    def epoch():
        for _step in range(20):
            loss = torch.nn.functional.mse_loss(model(inputs), wanted)
            model.zero_grad()
            loss.backward()
            with torch.no_grad():  # torch.optim would import the compiler, which takes seconds
                for weights in model.parameters():
                    weights.sub_(weights.grad, alpha=0.05)
        return loss.item()

    say("trained", losses=[epoch() for _epoch in range(3)], **device.facts())
    while not told("stop"):
        epoch()
        time.sleep(0.02)
    say("finished", weight=block[-1].item())


def orphan(vendor, size):
    block = Device(vendor).take(size)
    say("holding", weight=block[-1].item())
    threading.Event().wait()


def main(role, vendor, seconds, *numbers):
    threading.Thread(target=leave_when_over, args=[float(seconds)], daemon=True).start()
    {"describe": describe, "server": server, "job": job, "orphan": orphan}[role](vendor, *map(int, numbers))


if __name__ == "__main__":
    main(*sys.argv[1:])
