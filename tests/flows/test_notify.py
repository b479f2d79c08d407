# SPDX-License-Identifier: GPL-3.0-or-later
"""What the host says when a run ends, to a server on the test's own loopback, or to a command."""

import base64
import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

from flows.host import kill, wait_until
from flows.queueing import (
    await_nothing_left,
    await_start,
    begin,
    ending,
    finish,
    status,
    stored_pid,
    submit,
    ticket_folder,
)

TOKEN = "tk_do_not_show_this"


def webhook(*statuses):
    """Its URL, and the requests that it gets. It answers with these statuses first, and then with 200."""
    got, answers = [], list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(answers.pop(0) if answers else 200)
            self.end_headers()
            got.append({"path": self.path, "headers": dict(self.headers), **body})

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://me:{TOKEN}@127.0.0.1:{server.server_port}/hook/{TOKEN}?key={TOKEN}", got


def test_a_webhook_is_told_of_the_end_after_the_restore_and_again_if_it_fails(host):
    host.server("0=30G")
    url, got = webhook(503)
    run = begin(host, "a", notify=url)
    assert TOKEN not in str(status(host))
    finish(host, "a", 7)
    end = ending(host, run)

    first, notice = got
    assert first == notice and notice["path"] == f"/hook/{TOKEN}?key={TOKEN}"
    assert base64.b64decode(notice["headers"]["Authorization"].split()[1]).decode() == f"me:{TOKEN}"
    assert notice["title"] == f"a on {socket.gethostname()} failed"
    assert "(exit code 7)" in notice["message"] and "It answers again" in notice["message"]
    assert [notice[key] for key in ("event", "run", "outcome", "exit_code")] == ["ended", run, "failed", 7]
    assert notice["paused"] == end["receipt"]["paused"] and end["receipt"]["warnings"] == []
    assert "a starts" not in str(notice)
    await_nothing_left(host)
    assert not [path for path in host.state_dir.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_a_server_that_never_answers_delays_no_restore_and_no_run_and_is_given_up_on(host):
    server = host.server("0=30G")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run = begin(host, "a", notify=f"http://127.0.0.1:{silent.getsockname()[1]}/{TOKEN}")
        finish(host, "a")
        with silent.accept()[0]:
            assert server.healthy()
            begin(host, "b", devices=1)

    def tries():
        with suppress(ValueError):  # a read can overlap two saves
            return json.loads((ticket_folder(host, run) / "ticket.json").read_text())["outbox"][0]["tries"]

    wait_until(lambda: tries() == 3)
    kill(stored_pid(host, f"*/queue/{run}/sender.lock"))  # in place of a minute's wait for the last try
    (warning,) = ending(host, run)["receipt"]["warnings"]
    assert warning.startswith("The notice could not be sent in 3 tries") and TOKEN not in warning


def test_a_command_is_told_when_a_run_cannot_start_or_is_cancelled(host):
    command = "cat >>told; printenv GPULEASE_JSON >>told.json"
    doomed = submit(host, "a", notify=command, job_options={"setup": "echo private; false"})["job_id"]
    ending(host, doomed)
    cancelled = submit(host, "b", notify=command, at="+1h")["job_id"]
    host.call("lease", state="released", all=True)
    await_nothing_left(host)

    notices = [json.loads(line) for line in (host.folder / "told.json").read_text().splitlines()]
    told = [(one["run"], one["event"], one["reason"]) for one in notices]
    assert told == [(doomed, "not_started", "setup_failed"), (cancelled, "ended", "cancelled")]
    text = (host.folder / "told").read_text()
    assert "Job a could not start." in text and "The setup failed" in text and "private" not in text


def test_it_is_told_that_a_hold_keeps_the_server_paused_and_of_what_is_down_after_that(host):
    url, got = webhook()
    host.server("0=30G")
    bystander = host.server(None, port=8001, command="vllm serve other")
    begin(host, "a", notify=url, hold={"size": "60G", "ttl": "1h", "after_job": True})
    finish(host, "a")
    assert "is still paused" in wait_until(lambda: got)[0]["message"]
    kill(bystander.pids()[0])
    host.call("lease", lease="a", state="released")
    await_nothing_left(host)
    assert [one["event"] for one in got] == ["ended", "missing"]


def test_it_is_told_of_what_a_turn_leaves_down_and_of_a_server_that_will_not_come_back(host):
    url, got = webhook()
    server = host.server("0=30G")
    bystander = host.server(None, port=8001, command="vllm serve other")
    run = begin(host, "a", notify=url, resumable=True, pause={"health_timeout": 3})
    kill(bystander.pids()[0])
    host.call("yield", duration="1s")
    wait_until(lambda: got)
    assert (got[0]["event"], got[0]["missing"][0]["port"]) == ("missing", 8001)

    await_start(host, "a", times=2)
    server.fault("unhealthy")
    finish(host, "a")
    wait_until(lambda: got[1:])
    assert got[1]["event"] == "restore_failed" and "Not given back" in got[1]["message"]
    server.fault(None)
    assert "After turn 1: Up before the pause" in ending(host, run)["summary"]
    assert [one["event"] for one in got] == ["missing", "restore_failed", "ended"]
