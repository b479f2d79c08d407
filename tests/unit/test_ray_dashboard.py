# SPDX-License-Identifier: GPL-3.0-or-later
"""Listing nodes from a stand-in dashboard."""

import socket

import pytest
from ansible_collections.gpulease.core.plugins.plugin_utils._ray_dashboard import Dashboard, DashboardError
from lab.ray_dashboard import node, serve

TOKEN = "s3cret-t0ken"


@pytest.fixture
def server():
    with serve() as running:
        yield running


def nodes(url, token=TOKEN, timeout=30):
    return Dashboard(url, lambda: token, timeout, None).nodes()


@pytest.mark.parametrize("count", [0, 101, 2500])
def test_every_node_is_listed(server, count):
    server.nodes = [node(number) for number in range(count)]
    assert nodes(server.url.removeprefix("http://") + "/") == server.nodes


def test_a_list_that_is_cut_short_is_an_error(server):
    server.nodes, server.most = [node(number) for number in range(120)], 100
    with pytest.raises(DashboardError, match="only 100 of its 120"):
        nodes(server.url)


def test_the_token_is_sent_only_when_asked_for(server):
    nodes(server.url)
    server.token = TOKEN
    nodes(server.url)
    assert server.seen == [None, None, f"Bearer {TOKEN}"]


@pytest.mark.parametrize(("token", "complaint"), [(TOKEN, "refused the token"), (f"{TOKEN}\nx", "not one word")])
def test_a_bad_token_is_not_repeated(server, token, complaint):
    server.token = "another"
    with pytest.raises(DashboardError, match=complaint) as caught:
        nodes(server.url, token)
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [((500, ""), "HTTP 500"), ((302, ""), "redirects"), ((200, "<html>"), "node list"), ((200, "[]"), "node list")],
)
def test_another_answer_is_an_error(server, answer, complaint):
    server.answer = answer
    with pytest.raises(DashboardError, match=complaint):
        nodes(server.url)
    assert len(server.seen) == 1


def test_a_closed_or_silent_port_is_an_error():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(DashboardError, match="refused"):
            nodes(url)
        port.listen()
        with pytest.raises(DashboardError, match="timed out"):
            nodes(url, timeout=0.05)


def test_a_password_in_the_url_is_refused_and_not_repeated(server):
    with pytest.raises(DashboardError, match="no password") as caught:
        nodes(server.url.replace("//", f"//me:{TOKEN}@"))
    assert TOKEN not in str(caught.value) and not server.seen
