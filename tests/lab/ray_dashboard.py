# SPDX-License-Identifier: GPL-3.0-or-later
"""A stand-in for the node list of Ray's dashboard, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit


def node(number, address=None, gpus=2.0, **fields):
    return {
        "node_id": f"{number:08x}" * 7,
        "node_ip": address or f"gpu{number}.example.org",
        "node_name": f"gpu{number}",
        "state": "ALIVE",
        "is_head_node": False,
        "start_time_ms": number,
        "resources_total": {"CPU": 8.0, **({"GPU": gpus} if gpus else {})},
        "labels": {},
        **fields,
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, sent = self.server, self.headers.get("Authorization")
        server.seen.append(sent)
        limit = int(parse_qs(urlsplit(self.path).query).get("limit", [100])[0])
        result = {"total": len(server.nodes), "result": server.nodes[: min(limit, server.most)]}
        status, body = server.answer or (200, json.dumps({"result": True, "data": {"result": result}}))
        if sent != (server.token and f"Bearer {server.token}"):
            status, body = 403 if sent else 401, f"Not accepted: {sent}"
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve():
    """Set `nodes`, `token`, `most` or a fixed `answer` on it; `seen` has each request's Authorization header."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(nodes=[], token=None, most=10000, answer=None, seen=[])
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
