# SPDX-License-Identifier: GPL-3.0-or-later
"""Sizes, durations, commands and variables, as people type them."""

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows import options, selectors
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.module_utils._system.quantities import (
    GIB,
    parse_duration,
    parse_size,
    show_duration,
)


@pytest.mark.parametrize(
    "text", ["48GiB", "48G", "48 gb", " 48GB ", "48Gi", "49152M", "48.0g", "48\u00a0GB", "50%", "50 %"]
)
def test_sizes_are_binary_however_they_are_spelt(text):
    assert parse_size(text, "need").of(96 * GIB) == 48 * GIB


@pytest.mark.parametrize("value", [48, "48", 1.5, "", "-1G", "1,5G", "48 gigs", "101%", "1e9G", "2000T", True, [48]])
def test_other_sizes_are_refused_by_name(value):
    with pytest.raises(Failure, match=r"^need: ") as caught:
        parse_size(value, "need")
    assert caught.value.reason == "bad_argument"


@pytest.mark.parametrize("value", [5400, "5400", "5400s", "90m", "1h30m", "1h 30m", "1.5H", "90 minutes"])
def test_durations(value):
    assert parse_duration(value, "ttl") == 5400


@pytest.mark.parametrize("value", ["", "-5", "soon", "1h30", "1:30", "400d", "inf", "nan", False, "1" * 10_000 + "x"])
def test_other_durations_are_refused(value):
    with pytest.raises(Failure, match=r"^ttl: "):
        parse_duration(value, "ttl")


def test_durations_are_shown_in_two_units_at_most():
    assert [show_duration(n) for n in (0.04, 12.34, 59.99, 61, 3600, 5430)] == [
        "0s",
        "12.3s",
        "1m",
        "1m1s",
        "1h",
        "1h30m",
    ]


@pytest.mark.parametrize(
    "value",
    [
        ["python", "a b", "$HOME", "x,y", 3],
        "python 'a b' $HOME x,y 3",
        'python "a b" \\\r\n  $HOME \\\n  x,y\n3\n',
        '["python", "a b", "$HOME", "x,y", 3]',
    ],
)
def test_a_command_is_split_and_never_expanded(value):
    assert options.words(value, "command") == ["python", "a b", "$HOME", "x,y", "3"]


def test_a_comment_after_a_command_is_dropped_as_by_a_shell():
    command = "# it's tonight's\ntrain a#b '#1' \"x #2\" \\#3 y\\ #4  # don't \"wait\n--fast"
    assert options.words(command, "command") == ["train", "a#b", "#1", "x #2", "#3", "y #4", "--fast"]


@pytest.mark.parametrize("value", ["ollama  # the team's", "ollama, vllm ; both"])
def test_a_comment_that_an_ini_file_left_in_a_list_of_names_is_refused(value):
    with pytest.raises(Failure, match="has a comment"):
        selectors.parse(value, "protect")


def test_a_test_bracket_is_not_taken_for_a_list():
    assert options.words('[ "a" = "a" ]', "ready") == ["[", "a", "=", "a", "]"]


@pytest.mark.parametrize(
    "value", [{"A": "b=c, d", "N": 1}, "A=b=c, d\r\n\r\nN=1", ["A=b=c, d", "N=1"], '{"A": "b=c, d", "N": 1}']
)
def test_variables(value):
    assert options.variables(value, "env") == {"A": "b=c, d", "N": "1"}


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"A": 3.10}, "quote it"),
        ({"A": False}, "quote it"),
        ({"A": None}, "expected text"),
        ({"A B": "x"}, "not a variable name"),
        ("hunter2", "NAME=value"),
        ({"A": "x" * (1 << 17)}, "128 KiB"),
        ({f"A{n}": "" for n in range(5000)}, "limit of 4096"),
    ],
)
def test_bad_variables_are_refused_without_repeating_a_value(value, words):
    with pytest.raises(Failure, match=words) as caught:
        options.variables(value, "secret_env")
    assert "hunter2" not in caught.value.msg
