# SPDX-License-Identifier: GPL-3.0-or-later
"""Start or stop gpu_monitor's recorder on a Ray cluster's GPU nodes, with no SSH and no Ansible."""

from __future__ import annotations

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

SOURCES = Path(__file__).resolve().parents[2] / "plugins" / "module_utils"
NODE_TIMEOUT = 120.0
POLL_SECONDS = 2.0
ON_NODE = """
import json, sys
from gpulease._flows import monitor
from gpulease._flows.call import Call
from gpulease._system.errors import Failure

call = Call(json.load(sys.stdin))
try:
    monitor.run(call)
except Failure as failure:
    sys.exit(failure.msg)
print(*call.summary, *call.warnings, sep="\\n")
"""


def bundle() -> bytes:
    """The recorder's code, as an archive that Python can run."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", ON_NODE)
        archive.writestr("gpulease/__init__.py", "")
        for path in SOURCES.rglob("*.py"):
            archive.write(path, f"gpulease/{path.relative_to(SOURCES)}")
    return buffer.getvalue()


def on_node(code: bytes, params: dict[str, Any]) -> tuple[bool, str]:
    """A short task. The recorder that it leaves is no part of Ray, so the node can still count as idle."""
    with tempfile.NamedTemporaryFile(suffix=".zip") as archive:
        archive.write(code)
        archive.flush()
        argv = [sys.executable, "-I", "-S", archive.name]
        given = json.dumps(params)
        done = subprocess.run(argv, input=given, capture_output=True, text=True, timeout=NODE_TIMEOUT, check=False)
    return done.returncode == 0, (done.stdout + done.stderr).strip()


def visit(nodes: dict[str, str], code: bytes, params: dict[str, Any]) -> dict[str, bool]:
    """Run on these nodes side by side, and say for each whether it worked."""
    task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(on_node)
    pending = {
        node_id: task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)).remote(
            code, {**params, "address": address}
        )
        for node_id, address in nodes.items()
    }
    deadline, outcomes = time.monotonic() + NODE_TIMEOUT, {}
    for node_id, reference in pending.items():
        try:
            outcomes[node_id], text = ray.get(reference, timeout=max(0.1, deadline - time.monotonic()))
        except ray.exceptions.RayError as error:
            ray.cancel(reference, force=True)
            outcomes[node_id], text = False, str(error)
        print(f"{nodes[node_id]}{'' if outcomes[node_id] else ' failed'}: {text}", flush=True)
    return outcomes


def gpu_nodes() -> dict[str, str]:
    live = (node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU"))
    return {node["NodeID"]: node["NodeManagerAddress"] for node in live}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dest", help="a folder on storage that the nodes share")
    parser.add_argument("--stop", action="store_true", help="stop the recorders, and print their figures")
    parser.add_argument("--expect", type=int, default=1, help="follow the cluster until this many nodes are covered")
    parser.add_argument("--join-timeout", type=float, default=60, help="or until none has joined for so many seconds")
    parser.add_argument("--interval", default="1s")
    parser.add_argument("--ttl", default="24h")
    parser.add_argument("--format", choices=["csv", "dmon"], default="csv")
    parser.add_argument("--devices", help="by default, all accelerators")
    parser.add_argument("--max-size")
    parser.add_argument("--lease", default="default", help="a name for this recording")
    parser.add_argument("--state-dir", help="a local folder for the lease, where the home cannot be written")
    args = parser.parse_args()
    if not args.stop and not args.dest:
        parser.error("--dest is needed to start: a file on a node is lost when the node goes")
    if not SOURCES.is_dir():
        parser.error(f"{SOURCES} is missing: run this file from its place in the collection")
    return args


def main() -> int:
    args, code = arguments(), bundle()
    params = {**vars(args), "state": "stopped" if args.stop else "started", "token": None}
    ray.init(address="auto", logging_level="error")
    outcomes: dict[str, bool] = {}
    last_join = time.monotonic()
    while True:
        if joined := {node_id: address for node_id, address in gpu_nodes().items() if node_id not in outcomes}:
            outcomes.update(visit(joined, code, params))
            last_join = time.monotonic()
        if args.stop or sum(outcomes.values()) >= args.expect or time.monotonic() - last_join >= args.join_timeout:
            break
        time.sleep(POLL_SECONDS)
    total = len(outcomes) if args.stop else max(args.expect, len(outcomes))
    print(f"{'Stopped' if args.stop else 'Recording'} on {sum(outcomes.values())} of {total} nodes.")
    return 0 if all(outcomes.values()) and (outcomes or args.stop) else 1


if __name__ == "__main__":
    sys.exit(main())
