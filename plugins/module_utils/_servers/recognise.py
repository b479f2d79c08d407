# SPDX-License-Identifier: GPL-3.0-or-later
"""Which LLM server a process is, from its command line alone. Nothing here speaks to a server."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from .._system import files, processes

# The kind; a pattern for its program, script or Python module; the subcommands that serve, if it has others.
_SIGNATURES = (
    ("llama-swap", r"llama-swap([-_](linux|v?\d).*)?", ()),
    ("llama-server", r"llama-server([-_](cpu|cuda|rocm|hip|vulkan|sycl).*)?", ()),
    ("ollama", r"ollama(-linux-\w+)?", ("serve", "start")),
    ("vllm", r"vllm|vllm\.entrypoints\.cli\.main", ("serve",)),
    ("vllm", r"vllm\.entrypoints\.(openai\.)?api_server", ()),
    ("sglang", r"sglang", ("serve",)),
    ("sglang", r"sglang\.launch_server", ()),
    ("lmstudio", r"llmster|lm-studio", ()),
    ("tgi", r"text-generation-launcher", ()),
    ("koboldcpp", r"koboldcpp(\.py|[-_](linux|rocm|nocuda|cu\d).*)?", ()),
)
KINDS = (*dict.fromkeys(kind for kind, _pattern, _subcommands in _SIGNATURES), "comfyui")
SPELLINGS = {"llama.cpp": "llama-server", "llama-cpp": "llama-server", "lm-studio": "lmstudio"}
_ANY = re.compile("|".join(pattern for _kind, pattern, _subcommands in _SIGNATURES))
PYTHON = r"(python|pypy)[\d.]*t?"


def server_of(pid: int) -> str | None:
    """The kind of server that this process is, or is a live child of. A worker whose server died is None."""
    found = top_of(pid)
    return found[1] if found else None


def top_of(pid: int) -> tuple[int, str] | None:
    """The pid and kind of the outermost server above or at `pid`: llama-swap, not the llama-server that it runs."""
    line = [pid, *(parent.pid for parent in processes.ancestors(pid))]
    return next(((member, kind) for member in reversed(line) if (kind := kind_of(member))), None)


def kind_of(pid: int) -> str | None:
    """The kind of server that this very process is."""
    program, args = program_of(processes.argv(pid))
    if os.path.basename(program) == "main.py":
        return "comfyui" if _beside_comfy(pid, program) else None
    kind = kind_of_command(program, args)
    return None if kind and _is_worker(pid, kind, args) else kind


def kind_of_command(program: str, args: Sequence[str]) -> str | None:
    name = os.path.basename(program)
    for kind, pattern, subcommands in _SIGNATURES if _ANY.match(name) else ():
        if re.fullmatch(pattern, name) and (not subcommands or (args and args[0] in subcommands)):
            return kind
    return None


def program_of(argv: Sequence[str]) -> tuple[str, list[str]]:
    """What runs, and its arguments. Under Python that is the script or the module."""
    words = list(argv) or [""]
    if not re.fullmatch(PYTHON, os.path.basename(words[0])):
        return words[0], words[1:]
    del words[0]
    while words and words[0].startswith("-"):
        option = words.pop(0)
        if joined := re.fullmatch(r"-[bBdEiIOPqsSuv]*m(.*)", option):
            words[:0] = filter(None, [joined[1]])
            break
        if re.match(r"-[bBdEiIOPqsSuv]*c", option):
            return "", []
        if option in ("-W", "-X"):
            del words[:1]
    return (words[0], words[1:]) if words else ("", [])


def _beside_comfy(pid: int, script: str) -> bool:
    # Through /proc, so that it holds for a process in a container too.
    folder = f"/proc/{pid}/{'root' if os.path.isabs(script) else 'cwd'}/{os.path.dirname(script)}"
    if os.access(f"/proc/{pid}/cwd", os.X_OK):
        return os.path.isdir(f"{folder}/comfy")
    return "comfyui" in script.lower()  # another user's


def _is_worker(pid: int, kind: str, args: Sequence[str]) -> bool:
    """Ollama and the router run a llama-server for each model. Without its parent, that serves nobody."""
    if kind == "lmstudio":
        return any(word.startswith("--type=") for word in args)
    if kind != "llama-server":
        return False
    marks = {"LLAMA_SERVER_ROUTER_PORT", "OLLAMA_LIBRARY_PATH"} & set(processes.environment(pid) or ())
    return bool(marks) or "/lib/ollama/" in (files.read_link(f"/proc/{pid}/exe") or "")
