# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_upload through Ansible, against this machine."""

import os
import re
from pathlib import Path

import pytest
from lab.uploading import tree, write


@pytest.fixture
def src(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write(tmp_path / "src", {"{{ 1 / 0 }}": "template", b"\xff\n-x": "odd", "d/large": os.urandom(1 << 20)})
    return tmp_path / "src"


def uploads(run):
    return [result for result in run.results if "work_path" in result]


def test_each_upload_says_one_line_and_keeps_its_content_out_of_the_result(play, src):
    tasks = """
    - gpulease.core.gpu_upload: {src: "{{ folder }}/src"}
      check_mode: true
    - gpulease.core.gpu_upload: {src: "{{ folder }}/src"}
      register: code
    - ansible.builtin.debug: {msg: "{{ code.summary }}"}
    - gpulease.core.gpu_upload: {src: "{{ folder }}/src"}
    - gpulease.core.gpu_upload: {state: applied, upload: "{{ code.upload }}"}
    - gpulease.core.gpu_upload: {src: "{{ folder }}/src", excludes: d}
    """
    run = play(tasks, None, "-vvv")
    assert [result["changed"] for result in uploads(run)] == [True, True, False, False], run
    assert tree(uploads(run)[1]["work_path"]) == tree(src)
    assert run.output.count("localhost: Uploaded 3 files (1 MiB): d/large, {{ 1 / 0 }}, ") == 1, run
    assert run.failure["reason"] == "bad_argument" and "excludes" in run.failure["msg"]
    assert max(map(len, run.output.splitlines())) < 3000
    assert not re.search(r"parcel\W+e[A-Za-z0-9+/]{20}", run.output)


def test_hosts_that_take_turns_get_the_same_content_and_a_loop_reads_anew(play, src):
    """The edit comes between the two hosts' turns."""
    (play.folder / "turns.yml").write_text("""
    - hosts: all
      gather_facts: false
      serial: 1
      tasks:
        - gpulease.core.gpu_upload: {src: "{{ folder }}/src", state_dir: "{{ folder }}/{{ inventory_hostname }}"}
          when: item == 1 or inventory_hostname == "two"
          loop: [1, 2]
          register: code
        - ansible.builtin.shell: date >{{ folder }}/src/edited
          when: inventory_hostname == "one"
    """)
    run = play(play.folder / "turns.yml", hosts="one,two")
    one, two = (result["results"] for result in run.results if "results" in result)
    assert one[0]["upload"] == two[0]["upload"] != two[1]["upload"], run
    assert tree(two[1]["work_path"]) == tree(src) and not Path(one[0]["work_path"], "edited").exists()


def test_a_refusal_needs_no_connection_and_the_state_folder_never_travels(play, src):
    tasks = """
    - gpulease.core.gpu_upload: {src: "{{ folder }}/src", max_size: 1KiB}
      vars: {ansible_shell_executable: /nowhere}
      ignore_errors: true
    - gpulease.core.gpu_upload: {src: "{{ folder }}/src", state_dir: "{{ folder }}/src/state"}
      loop: [1, 2]
    """
    run = play(tasks)
    assert run.results[0]["reason"] == "upload_too_large", run
    assert [(one["files"], one["changed"]) for one in run.results[1]["results"]] == [(3, True), (3, False)]
