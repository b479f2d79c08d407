# SPDX-License-Identifier: GPL-3.0-or-later
"""Runs in a host: `manager.py PORT COMMAND...` starts the command at a client's request, and ends it on exit."""

import signal
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

children = []


class Request(BaseHTTPRequestHandler):
    def do_GET(self):
        children[:] = [child for child in children if child.poll() is None]
        body = str([child.pid for child in children]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/load" and all(child.poll() is not None for child in children):
            children.append(subprocess.Popen(sys.argv[2:]))
        self.do_GET()

    def log_message(self, *_):
        pass


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
try:
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Request).serve_forever()
finally:
    for child in children:
        child.terminate()
        child.wait()
