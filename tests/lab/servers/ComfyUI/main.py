# SPDX-License-Identifier: GPL-3.0-or-later
"""Stands in for ComfyUI with dynamic VRAM. A job loads a model, which stays until /free is seen between two jobs."""

import os
import sys
import threading
import time

sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
from standin import Memory, option, route, serve

memory, freeing, jobs, done = Memory(), threading.Event(), [], []  # the queue is only in memory


@route("POST", "/prompt")
def prompt(request):
    jobs.append(request.json)
    return {"prompt_id": str(len(done))}


@route("POST", "/free")
def free(request):
    if request.json.get("unload_models") or request.json.get("free_memory"):
        freeing.set()
    return "" if request.body else (500, "")


@route("GET", "/queue")
def waiting(request):
    return {"queue_running": jobs[:1], "queue_pending": jobs[1:]}


@route("GET", "/history")
def history(request):
    return dict(enumerate(done))


@route("GET", "/system_stats")
def system_stats(request):
    # Dynamic VRAM maps the weights past PyTorch's allocator.
    counted = memory.held and "--disable-dynamic-vram" in sys.argv
    return {"system": {}, "devices": [{"name": "cuda:0", "torch_vram_total": 8 << 30 if counted else 32 << 20}]}


def work():
    while True:
        if jobs:
            memory.take()
            time.sleep(jobs[0].get("seconds", 0))
            if "output" in jobs[0]:
                open(jobs[0]["output"], "w").close()
            done.append(jobs.pop(0))
        if freeing.wait(0.02):
            freeing.clear()
            memory.free()


serve(option("--listen", default="127.0.0.1"), option("--port", default=8188), at_start=work)
