# SPDX-License-Identifier: GPL-3.0-or-later
"""manager.py PORT FILE: starts the file's command when /load is asked for, and answers with its child's pid."""

import http.server
import shlex
import subprocess
import sys
from pathlib import Path

children = []


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        children[:] = [child for child in children if child.poll() is None]
        if self.path == "/load" and not children:
            children.append(subprocess.Popen(shlex.split(Path(sys.argv[2]).read_text())))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(" ".join(str(child.pid) for child in children).encode())


http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
