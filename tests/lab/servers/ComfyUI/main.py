# SPDX-License-Identifier: GPL-3.0-or-later
"""Stands in for ComfyUI. A job loads a model, which stays until /free is seen between two jobs."""

import os
import queue
import sys
import time

sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
from standin import Memory, option, route, serve

memory, jobs, running, done = Memory(), queue.Queue(), [], []


@route("POST", "/prompt")
def prompt(request):
    running.append(request.json)
    jobs.put(request.json)
    return {"prompt_id": str(len(done))}


@route("POST", "/free")
def free(request):
    if request.json.get("unload_models") or request.json.get("free_memory"):
        jobs.put(None)
    return "" if request.body else (500, "")


@route("GET", "/queue")
def waiting(request):
    return {"queue_running": running[:1], "queue_pending": running[1:]}


@route("GET", "/history")
def history(request):
    return dict(enumerate(done))


@route("GET", "/system_stats")
def system_stats(request):
    return {"system": {}, "devices": [{"name": "cuda:0", "torch_vram_total": memory.held << 33}]}


def work():
    while True:
        if (job := jobs.get()) is None:
            memory.free()
        else:
            memory.take()
            time.sleep(job.get("seconds", 0))
            done.append(running.pop(0))


serve(option("--listen", default="127.0.0.1"), option("--port", default=8188), at_start=work)
