# SPDX-License-Identifier: GPL-3.0-or-later
"""Variables that were meant for us, and those that are the user's own."""

import re

import pytest
from ansible_collections.gpulease.core.plugins.plugin_utils import _variables
from lab import REPO, releases, specs

PLAYBOOKS = sorted(path.stem for path in REPO.glob("playbooks/*.yml"))


def check(playbook, *names, only_role=False, play_vars=None, **values):
    given = {**dict.fromkeys(names, "1"), **values}
    variables = {**given, **(play_vars or {}), "inventory_hostname": "gpu1", "hostvars": {"gpu1": given}}
    return _variables.check(playbook, variables, only_role=only_role)


MEANT = """
    train_gpus:devices train_gpu_ids:devices train_device_ids:devices train_num_gpus:pick train_timeout:max_time
    train_time_limit:max_time train_timeout_seconds:max_time train_cwd:chdir train_workdir:chdir train_work_dir:chdir
    train_lend:hold_lend train_memory:need train_gpu_memory:need train_vram_gb:need train_need_gb:need train_cmd:command
    train_comnand:command train_docker_image:image train_mounts:volumes train_environment:env train_detach:wait
    train_lease:name train_exclude:upload_exclude train_uploads:upload TRAIN_GPUS:devices train-cwd:chdir
    hold_gpus:devices hold_memory:size hold_need:size hold_timeout:ttl hold_duration:ttl clear_gpus:devices
    clear_memory:need clear_exclude:protect restore_lease:name status_gpus:devices status_device:devices
    monitor_name:lease monitor_period:interval monitor_duration:ttl monitor_intervall:interval pause_time:ttl
    pause_for:ttl pause_memory:need pause_gpus:devices attach_id:run attach_job_id:run logs_tail:lines logs_file:dest
    fetch_files:paths fetch_dir:dest borrow_gpus:devices borrow_memory:need
"""


@pytest.mark.parametrize(("typed", "word"), [pair.split(":") for pair in MEANT.split()])
def test_another_word_for_a_variable_gets_a_warning_with_its_name(typed, word):
    playbook = re.split("[_-]", typed.lower())[0]
    refusals, (warning,) = check(playbook, typed)
    assert not refusals
    assert warning.startswith(f"{typed} is ignored") and f"Did you mean {playbook}_{word}?" in warning


def test_the_collections_prefix_and_the_playbooks_are_told_apart():
    _refusals, warnings = check("train", "gpulease_need", "train_hosts", "train_result_file", "gpulease_resultfile")
    meant = [re.search(r"mean (\w+)", warning)[1] for warning in warnings]
    assert meant == ["train_need", "gpulease_result_file", "gpulease_hosts", "gpulease_result_file"]


def test_a_number_of_gpus_is_not_led_to_an_index():
    assert "For a number of devices, set train_pick." in check("train", train_gpus=2)[1][0]


def test_a_trainers_own_variables_are_left_alone():
    words = """seed epochs data data_dir dir size batch_size file files args lr steps max_steps model output output_dir
        save_dir config script split workers metric run_name image_size log_dir time port loss comment"""
    assert check("train", *(f"train_{word}" for word in words.split()), "gpus", "hold_gpus") == ([], [])


@pytest.mark.parametrize("playbook", [*PLAYBOOKS, "borrow"])
def test_our_own_variables_and_results_are_left_alone(playbook):
    text = "".join(path.read_text() for top in ("playbooks", "roles") for path in (REPO / top).rglob("*.yml"))
    ours = set(re.findall(r"register: (\w+)", text)) | set(re.findall(r"(?m)^ *([a-z]+_\w+):", text))
    assert {"train_result", "borrow_device_ids", "gpulease_receipts"} <= ours
    for name in ours:  # one at a time, since a real one that is set would silence its like
        assert check(playbook, name) == ([], [])


def test_ones_own_is_known_by_its_use_or_by_the_real_one_beside_it():
    assert check("train", "train_timeout", "train_max_time") == ([], [])
    assert check("train", "train_gpus", train_command="train.py --gpus {{ train_gpus }}") == ([], [])
    assert check("train", "train_cwd", "train_maxtime", play_vars={"train_chdir": "/a", "train_max_time": 9}) == (
        [],
        [],
    )


def test_a_roles_defaults_do_not_count_as_set():
    defaults = {name: option.get("default", "") for name, option in specs.role_options("train").items()}
    assert len(check("train", "train_cwd", "train_lease", "train_detach", play_vars=defaults)[1]) == 3


def test_a_role_in_ones_own_playbook_only_warns():
    refusals, (warning,) = check("train", "train_maxtime", "train_hosts", "gpulease_hosts", only_role=True)
    assert not refusals and "Did you mean train_max_time?" in warning


def test_a_new_playbook_refuses_a_slip():
    assert "Did you mean pause_devices?" in check("pause", "pause_device")[0][0]


@pytest.mark.parametrize("playbook", sorted(_variables.REFUSING))
def test_a_released_playbook_refuses_the_slips_that_it_did_and_warns_of_the_rest(playbook, tmp_path):
    release = releases.unpack("0.1.0", tmp_path)
    text = (release / f"playbooks/{playbook}.yml").read_text()
    if "check_call" not in text:
        text = ""
    elif playbook == "train":
        text += (release / "roles/train/meta/argument_specs.yml").read_text()
    for real in _variables.real_options(playbook):
        was_refused = bool(re.search(rf"\b{real}\b", text))
        assert list(map(len, check(playbook, f"{real}x"))) == [was_refused, not was_refused], real
