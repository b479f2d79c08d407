# SPDX-License-Identifier: GPL-3.0-or-later
"""From a server's process to its adapter, and to the socket that it serves on."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

from .._system import processes
from .._system.files import read_text
from .._system.http import Address
from . import (
    comfyui,
    koboldcpp,
    lemonade,
    llama_server,
    llama_swap,
    lmstudio,
    ollama,
    plain,
    sglang,
    sockets,
    tgi,
    vllm,
)
from .api import Api
from .sockets import Listener

ADAPTERS: dict[str, type[Api]] = {
    "comfyui": comfyui.Adapter,
    "koboldcpp": koboldcpp.Adapter,
    "lemonade": lemonade.Adapter,
    "llama-cpp-python": plain.LlamaCppPython,
    "llama-server": llama_server.Adapter,
    "llama-swap": llama_swap.Adapter,
    "llamafile": plain.Llamafile,
    "lmstudio": lmstudio.Adapter,
    "local-ai": plain.LocalAi,
    "ollama": ollama.Adapter,
    "ramalama": plain.Ramalama,
    "sglang": sglang.Adapter,
    "sglang-router": plain.SglangRouter,
    "tabbyapi": plain.TabbyApi,
    "tgi": tgi.Adapter,
    "transformers": plain.Transformers,
    "vllm": vllm.Adapter,
}
# Each can cost a request that is never answered.
_MOST_CANDIDATES = 4


def adapter(kind: str | None, pid: int, key: str | None = None) -> Api:
    """Not yet connected. With no kind, it is any process."""
    if kind is None:
        return Api(pid, key)
    return ADAPTERS[kind](pid, key)


def connect(
    api: Api, family: Iterable[int], container: dict[str, Any] | None = None, before: Sequence[Any] | None = None
) -> Api:
    """Find its socket, and the way there. `family` is the server's processes, and `container` what inspect says."""
    return attach(api, next(iter(candidates(api, set(family), before)), None), container)


def attach(api: Api, listener: Listener | None, container: dict[str, Any] | None) -> Api:
    api.listener = listener
    tls = api.setting(*api.TLS_FROM) is not None
    if listener is None:
        api.address = None
    elif listener.port is None:
        inside = "cwd" if not os.path.isabs(listener.host) else "root" if container else None
        api.address = Address(f"/proc/{api.pid}/{inside}/{listener.host}" if inside else listener.host, None, tls)
    elif sockets.in_our_network(api.pid):
        api.address = Address(_loopback(listener.host), listener.port, tls)
    else:
        api.address = _published(listener, container or {}, tls)
    return api


def candidates(api: Api, family: set[int], before: Sequence[Any] | None = None) -> list[Listener]:
    """The sockets that it may serve on, the likeliest first. `before` is the host and port where it did."""
    everything, port, path = sockets.listeners(api.pid), api.expected_port(), api.unix_socket()
    if os.access(f"/proc/{api.pid}/fd", os.R_OK):
        related, own = sockets.inodes(family), sockets.inodes([api.pid])
        theirs = [one for one in everything if one.inode in related]
        if not api.PORT:  # of any process, nothing is known
            others = [one for one in theirs if one.inode in own] or theirs
            others = [one for one in others if one.port] or [one for one in theirs if one.port] or others
        elif "LISTEN_FDS" in api.environment:
            others = [one for one in theirs if one.inode in own]
        else:  # engines open ports and Unix sockets of their own, long before they serve
            told = path or (port and api.setting(*api.PORT_FROM))
            others = [one for one in theirs if one.inode in own and one.port and not told]
    else:
        # Its descriptors are hidden. The socket must be its user's; and unless its command line names the port, it
        # must be the usual one, or that user must run nothing else in this network.
        uid, network = processes.uid(api.pid), sockets.network_of(api.pid)
        theirs = others = [one for one in everything if one.uid == uid]
        strangers = (pid for pid in set(processes.pids()) - family if processes.uid(pid) == uid)
        if api.setting(*api.PORT_FROM) or any(sockets.network_of(pid) == network for pid in strangers):
            others = []
    expected = [one for one in theirs if (one.host == path if path else port and one.port == port)]
    if before:
        same = [one for one in theirs if one.port == before[1] and (one.port or one.host == before[0])]
        if same or _lasts(before[1], port):
            expected, others = same, []
    ordered = sorted(expected or others, key=lambda one: (one.port or 1 << 16, ":" in one.host))
    return ordered[: 1 if expected else _MOST_CANDIDATES]


def _lasts(port: int | None, expected: int | None) -> bool:
    """Whether a restart gives it this port again. It does not if the kernel chose it."""
    lowest_chosen = (read_text("/proc/sys/net/ipv4/ip_local_port_range") or "32768").split()[0]
    return port is not None and (port == expected or port < int(lowest_chosen))


def _loopback(host: str) -> str:
    if host == "::":  # a host can have IPv6 sockets and no IPv6 address
        return "::1" if "0" * 31 + "1" in (read_text("/proc/net/if_inet6") or "") else "127.0.0.1"
    return "127.0.0.1" if host in ("0.0.0.0", "") else host


def _published(listener: Listener, container: dict[str, Any], tls: bool) -> Address | None:
    if not listener.everywhere:
        return None
    network = container.get("NetworkSettings") or {}
    for binding in (network.get("Ports") or {}).get(f"{listener.port}/tcp") or []:
        return Address(_loopback(binding.get("HostIp") or ""), int(binding["HostPort"]), tls)
    # A rootless engine's addresses exist only inside it. Out here they could be another machine's.
    bridges = [] if container.get("rootless") else (network.get("Networks") or {}).values()
    routes = " ".join((read_text("/proc/net/fib_trie") or "").split())
    for bridge in bridges:
        if bridge.get("IPAddress") and f" {bridge.get('Gateway')} /32 host LOCAL" in routes:
            return Address(bridge["IPAddress"], listener.port, tls)
    return None
