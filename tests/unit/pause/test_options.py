# SPDX-License-Identifier: GPL-3.0-or-later
"""The items of `servers` and `protect`."""

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause import arguments
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure

DEFAULTS = {"need": None, "servers": None, "protect": None, "method": "auto", "exclusive": False}
OLLAMA = ["kind:ollama", "unit:llm.service", "unit:llm", "pid:42", "uid:0", "process:ollama", "port:11434"]


def parse(**given):
    return arguments.parse({**DEFAULTS, "drain_timeout": 1, "grace": 1, "health_timeout": 1, **given})


@pytest.mark.parametrize(
    "servers",
    ["Ollama", "vllm, ollama", "vllm\nllm", "ll*.service", 42, {"port": 11434}, '[{"unit": "llm", "user": "root"}]'],
)
def test_ordinary_spellings_match(servers):
    assert any(entry.matches(OLLAMA) for entry in parse(servers=servers).servers)


@pytest.mark.parametrize("servers", ["llama.cpp", "ll", 11434, {"container": "llm"}, {"unit": "llm", "user": "nobody"}])
def test_others_do_not(servers):
    assert not any(entry.matches(OLLAMA) for entry in parse(servers=servers).servers)


def test_auto_lifts_the_restriction():
    assert [parse(servers=value).restricted for value in (None, "", "vllm", ["auto", "vllm"])] == [0, 0, 1, 0]


def test_a_health_url_is_taken_apart():
    urls = ("http://[::1]:81/a?b=c#d", "https://gpu1.example.org")
    entries = parse(servers=[{"name": "x", "health_url": url} for url in urls]).servers
    assert [entry.health_url for entry in entries] == [
        ["::1", 81, False, False, "/a?b=c"],
        ["gpu1.example.org", 443, True, True, "/"],
    ]


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"servers": {"kind": "olama"}}, "not a kind of server"),
        ({"servers": {"key": "s3cret"}}, "exactly one of"),
        ({"servers": {"name": "x", "api_key": "s3cret"}}, "no field api_key"),
        ({"servers": {"name": "x", "key": "s3cret\r\nHost: y"}}, "one line"),
        ({"servers": {"name": "x", "health_url": "http://u:s3cret@localhost/"}}, "no user name"),
        ({"servers": {"name": "x", "health_url": "http://localhost:99999/s3cret"}}, "health_url"),
        ({"servers": "{name: x, key: s3cret}"}, "not JSON"),
        ({"servers": ["{name: x, key: s3cret}"]}, "as a mapping"),
        ({"servers": "--all"}, "not the name"),
        ({"servers": {"pid": -1}}, "not a pid"),
        ({"protect": {"name": "x", "key": "s3cret"}}, "no field key"),
        ({"need": 48}, "no unit"),
        ({"health_timeout": 0}, "longer"),
    ],
)
def test_a_bad_value_is_named_and_no_secret_repeated(given, problem):
    with pytest.raises(Failure, match=problem) as caught:
        parse(**given)
    assert (caught.value.reason, "s3cret" in caught.value.msg) == ("bad_argument", False)
