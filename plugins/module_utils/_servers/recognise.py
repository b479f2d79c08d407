# SPDX-License-Identifier: GPL-3.0-or-later
"""Which LLM server a process is, from its command line alone. Nothing here speaks to a server."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from .._system import files, processes

_TERMINALS = ("/dev/pts/", "/dev/tty")
_PORTABLE = r"ape|\.ape-[\d.]+|ape-\w+\.elf"  # the loader that a llamafile runs under
_LOCAL_AI_TOOLS = "models|backends|tts|sound-generation|transcript|util|worker|p2p-worker|federated|explorer|agent|chat"
# The kind; a pattern for its program, script or Python module; one for how its arguments begin when it serves.
_SIGNATURES = (
    ("llama-swap", r"llama-swap([-_](linux|v?\d).*)?", ""),
    (
        "llama-server",
        r"(ik[-_]|com\.docker\.)?llama-server([-_.](cpu|cuda|rocm|hip|vulkan|sycl|[bv]?\d).*)?(?<!\.py)",
        "",
    ),
    ("llama-server", r"llama", "server? "),
    ("ollama", r"ollama(-linux-\w+)?", "(serve|start) "),
    ("vllm", r"vllm|vllm\.entrypoints\.cli\.main", "serve "),
    ("vllm", r"vllm\.entrypoints\.(\w+\.)*(api_server(\.entry)?|grpc_server)", ""),
    ("sglang", r"sglang", "serve "),
    ("sglang", r"sglang\.launch_server", ""),
    ("sglang-router", r"sglang_router\.launch_server|sglang::router *", ""),  # it takes that title once it serves
    ("sglang-router", r"sglang[-_]router", "server "),
    ("lmstudio", r"llmster|lm-studio", ""),
    ("tgi", r"text-generation-launcher", ""),
    ("koboldcpp", r"koboldcpp(\.py|[-_](linux|rocm|nocuda|cu\d).*)?", ""),
    (
        "llamafile",
        r"llamafile(-v?\d[\w.]*)?|.+\.llamafile",
        r"(.* )?--server |(?!(.* )?(--cli|--chat|--prompt|-p|-f) )",
    ),
    ("llama-cpp-python", r"llama_cpp\.server", ""),
    ("transformers", r"transformers(-cli|\.cli\.transformers)?", "serve "),
    ("lemonade", r"lemond|lemonade-router", ""),
    ("local-ai", r"local-ai(-([Ll]inux|v?\d|avx|cuda).*)?", rf"(?!(-\S+ )*({_LOCAL_AI_TOOLS}) )"),
    ("ramalama", r"ramalama", r"(--(engine|runtime|store) \S+ |-\S+ )*(serve|daemon run) "),
)
# Scripts with names that anyone uses: the kind, the names, and what lies beside them.
_CHECKOUTS = (("comfyui", ("main.py",), "comfy"), ("tabbyapi", ("main.py", "start.py"), "common/tabby_config.py"))
KINDS = tuple(dict.fromkeys(row[0] for row in (*_SIGNATURES, *_CHECKOUTS)))
SPELLINGS = {"llama.cpp": "llama-server", "llama-cpp": "llama-server", "lm-studio": "lmstudio"}
_ANY = re.compile("|".join(pattern for _kind, pattern, _arguments in _SIGNATURES))
_MODULE_FILE = re.compile(r"(?:.*/)?((?:vllm/entrypoints|sglang|sglang_router|llama_cpp)/[\w/]+?)(?:/__main__)?\.py")
PYTHON = r"(platform-python|python|pypy)[\d.]*t?"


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
    for checkout, scripts, sign in _CHECKOUTS:
        if os.path.basename(program) in scripts and _lies_beside(pid, program, sign, checkout):
            return checkout
    kind = kind_of_command(program, args)
    return None if kind and _serves_nobody(pid, kind, args) else kind


def kind_of_command(program: str, args: Sequence[str]) -> str | None:
    module = _MODULE_FILE.fullmatch(program) if program.endswith(".py") else None
    name = module[1].replace("/", ".") if module else _name(program)
    for kind, pattern, arguments in _SIGNATURES if _ANY.match(name) else ():
        if re.fullmatch(pattern, name) and re.match(arguments, " ".join([*args, ""]), re.DOTALL):
            return kind
    return None


def program_of(argv: Sequence[str]) -> tuple[str, list[str]]:
    """What runs, and its arguments. Under Python that is the script or the module."""
    words = list(argv) or [""]
    if len(words) > 1 and re.fullmatch(_PORTABLE, _name(words[0])):
        return words[1], words[2:]
    if not re.fullmatch(PYTHON, _name(words[0])):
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


def _name(program: str) -> str:
    """Nix moves a program to .NAME-wrapped, and puts a script that executes it in its place."""
    name = os.path.basename(program)
    return re.sub(r"^\.+(.+?)(-wrapped_*)+$", r"\1", name) if name.startswith(".") else name


def _lies_beside(pid: int, script: str, sign: str, kind: str) -> bool:
    # Through /proc, so that it holds for a process in a container too.
    folder = f"/proc/{pid}/{'root' if os.path.isabs(script) else 'cwd'}/{os.path.dirname(script)}"
    if os.access(f"/proc/{pid}/cwd", os.X_OK):
        return os.path.exists(f"{folder}/{sign}")
    return kind in script.lower()  # another user's


def _serves_nobody(pid: int, kind: str, args: Sequence[str]) -> bool:
    """Ollama and the router run a llama-server for each model. Without its parent, that serves nobody."""
    if kind == "llamafile":  # at a terminal it is somebody's chat, which no restart would bring back
        return "--server" not in args and (files.read_link(f"/proc/{pid}/fd/0") or "").startswith(_TERMINALS)
    if kind == "lmstudio":
        return any(word.startswith("--type=") for word in args)
    if kind != "llama-server":
        return False
    marks = {"LLAMA_SERVER_ROUTER_PORT", "OLLAMA_LIBRARY_PATH"} & set(processes.environment(pid) or ())
    return bool(marks) or "/lib/ollama/" in (files.read_link(f"/proc/{pid}/exe") or "")
