# SPDX-License-Identifier: GPL-3.0-or-later
"""From a server's process to its adapter, and to the one socket that is its own."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from .._system import processes
from .._system.files import read_text
from .._system.http import Address
from . import comfyui, koboldcpp, llama_server, llama_swap, lmstudio, ollama, sglang, sockets, tgi, vllm
from .api import Api
from .sockets import Listener

ADAPTERS: dict[str, type[Api]] = {
    "comfyui": comfyui.Adapter,
    "koboldcpp": koboldcpp.Adapter,
    "llama-server": llama_server.Adapter,
    "llama-swap": llama_swap.Adapter,
    "lmstudio": lmstudio.Adapter,
    "ollama": ollama.Adapter,
    "sglang": sglang.Adapter,
    "tgi": tgi.Adapter,
    "vllm": vllm.Adapter,
}


def adapter(kind: str | None, pid: int, key: str | None = None) -> Api:
    """Not yet connected. With no kind, it is any process."""
    if kind is None:
        return Api(pid, key)
    return ADAPTERS[kind](pid, key)


def connect(api: Api, family: Iterable[int], container: dict[str, Any] | None = None) -> Api:
    """Find its socket, and the way there. `family` is the server's processes, and `container` what inspect says."""
    api.listener = listener = _listener(api, set(family))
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


def _listener(api: Api, family: set[int]) -> Listener | None:
    everything, port = sockets.listeners(api.pid), api.expected_port()
    if os.access(f"/proc/{api.pid}/fd", os.R_OK):
        related = sockets.inodes(family)
        own = sockets.inodes([api.pid]) if api.PORT else related  # a server's workers have sockets too
        expected = [one for one in everything if one.inode in related and one.port == port]
        # Engines open ports of their own before they serve. A port that the server was told is the only one.
        told = port and api.setting(*api.PORT_FROM) and "LISTEN_FDS" not in api.environment
        others = [one for one in everything if one.inode in own and not (told and one.port)]
    else:
        # Its descriptors are hidden. The socket must be its user's; and unless its command line names the port, it
        # must be the usual one, or that user must run nothing else in this network.
        uid, network = processes.uid(api.pid), sockets.network_of(api.pid)
        others = [one for one in everything if one.uid == uid]
        expected = [one for one in others if one.port == port]
        strangers = (pid for pid in set(processes.pids()) - family if processes.uid(pid) == uid)
        if api.setting(*api.PORT_FROM) or any(sockets.network_of(pid) == network for pid in strangers):
            others = []
    return min(expected or others, key=lambda one: (one.port or 1 << 16, ":" in one.host), default=None)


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
