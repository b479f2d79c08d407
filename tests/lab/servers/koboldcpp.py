#!/usr/bin/python3
# SPDX-License-Identifier: GPL-3.0-or-later
"""Stands in for koboldcpp, with its imitation of Ollama."""

from standin import Memory, in_flight, option, route, serve, working

memory = Memory().take()


@route("GET", "/api/extra/version")
def version(request):
    return {"result": "KoboldCpp", "version": "1.102"}


@route("GET", "/api/extra/perf")
def perf(request):
    return {"idle": 0 if in_flight else 1, "queue": max(0, len(in_flight) - 1)}


@route("GET", "/api/ps")
def imitation(request):
    return {
        "models": [{"name": "koboldcpp", "size_vram": 394998579, "expires_at": "2055-06-04T19:06:25.5433636+08:00"}]
    }


@route("POST", "/api/v1/generate")
def generate(request):
    with working(request):
        return {"results": [{"text": "ok"}]}


serve(option("--host", default="0.0.0.0"), option("--port", default=5001))
