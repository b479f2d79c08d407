# SPDX-License-Identifier: GPL-3.0-or-later
"""The command, up to where it starts Ansible, and from where Ansible has ended."""

import configparser
import os
import re
import shlex

import pytest
import yaml
from lab import REPO

from gpulease import arguments, collection, flags, hosts, launch, outcome, settings, variables
from gpulease.main import main
from gpulease.verbs import VERBS


class Loader(yaml.SafeLoader):
    pass


Loader.add_constructor("!unsafe", lambda _loader, node: f"<unsafe>{node.value}")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    for name in [name for name in os.environ if name.startswith("ANSIBLE_")]:
        monkeypatch.delenv(name)


def parse(line):
    verb, *words = shlex.split(line)
    return arguments.parse(arguments.find_verb(verb), words)


def given(line, job=None):
    if job is not None:
        with open("job.yml", "wb") as file:
            file.write(job.encode() if isinstance(job, str) else job)
    return yaml.load(variables.as_yaml(variables.gather(parse(line))), Loader)


def test_every_playbook_has_a_verb_and_every_variable_a_flag():
    assert {verb.playbook for verb in VERBS.values()} == set(collection.playbooks())
    for verb in VERBS.values():
        offered = {flag.variable for flag in flags.of_verb(verb).values()}
        assert set(collection.variables(verb.playbook)) - offered == {"gpulease_hosts"}


@pytest.mark.parametrize("verb", VERBS)
def test_a_help_page_has_every_flag_and_examples_that_parse(verb, capsys):
    assert main([verb, "--help"]) == 0
    page = capsys.readouterr().out
    assert all(re.search(rf"--(\[no-\])?{name}\s", page) for name in flags.of_verb(VERBS[verb]))
    assert not re.search(r"\b[A-Z]\(", page)
    for example in VERBS[verb].examples:
        assert example in page and parse(example.removeprefix("gpulease ")).verb.name == verb


def test_the_commands_in_the_docs_parse():
    pages = [REPO / "README.md", *REPO.glob("docs/*.md"), *REPO.glob("examples/**/*.md")]
    text = "".join(page.read_text() for page in pages).replace("\\\n", " ")
    lines = re.findall(
        r"^(?:\$ )?gpulease ([a-z]+ \S.*?)(?: +[#|>].*)?$", "".join(text.split("```")[1::2]), re.MULTILINE
    )
    assert len(lines) > 5
    for line in lines:
        assert parse(line).verb.name == line.split()[0]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "run h --need 1GiB --need=2GiB --no-pause --clear --record=no -d -- a -- --need",
            {
                "train_need": "2GiB",
                "train_pause": False,
                "train_clear": True,
                "train_record": False,
                "train_wait": False,
                "train_command": ["a", "--", "--need"],
            },
        ),
        (
            "run --fetch a,b h --fetch ' c' --env A=1.10 --env B= --env C=x=y --env HF_TOKEN",
            {"train_fetch": ["a,b", " c"], "train_env": {"A": "1.10", "B": "", "C": "x=y", "HF_TOKEN": "hunter2"}},
        ),
        (
            "run h --protect a,b --protect c --extra-args '--cpus 4' --extra-args --init --setup 'echo {{x}}'",
            {"train_protect": "a,b,c", "train_extra_args": "--cpus 4 --init", "train_setup": "<unsafe>echo {{x}}"},
        ),
        ("logs h 0012 --python /opt/py", {"logs_run": "0012", "ansible_python_interpreter": "/opt/py"}),
        ("attach h 1e10 --no-fetch", {"attach_run": "1e10", "attach_fetch": False}),
        ("stop h 3f9a", {"restore_run": "3f9a"}),
        ("yield h sweep --for 2h", {"yield_name": "sweep", "yield_for": "2h"}),
        ("logs h sweep", {"logs_name": "sweep"}),
        ("stop h --name 3f9a", {"restore_name": "3f9a"}),
        ("stop h sweep", {"restore_name": "sweep"}),
        ("fetch h out -- -odd", {"fetch_paths": ["out", "-odd"]}),
        ("hold h --release", {"hold_state": "released"}),
        ("report h", {"monitor_state": "reported", "monitor_source": "any"}),
        ("report h --start", {"monitor_state": "started"}),
        ("report h --stop --no-fetch", {"monitor_state": "stopped", "monitor_fetch": False}),
    ],
)
def test_flags_become_variables(line, expected):
    assert given(line) == expected


def test_a_secret_is_not_among_the_variables():
    found = given("run h --secret-env HF_TOKEN")
    assert list(found["train_secret_env"]) == ["HF_TOKEN"] and "hunter2" not in str(found)


def test_a_job_file_takes_names_with_or_without_the_prefix_and_flags_win():
    job = """
        need: 1GiB
        train_image: old
        max-time: 2h
        clear_devices: "{{ train_devices }}"
        lr: 0.1
        command: [train, "{{ lr }}", !unsafe "{{ mine }}"]
        env: {A: a, B: b}
        fetch: [out]
        setup: make
    """
    assert given("run h --image new -f job.yml --env B=2 --fetch logs --no-setup", job) == {
        "train_need": "1GiB",
        "train_image": "new",
        "train_max_time": "2h",
        "clear_devices": "{{ train_devices }}",
        "lr": 0.1,
        "train_command": ["train", "{{ lr }}", "<unsafe>{{ mine }}"],
        "train_env": {"A": "a", "B": "2"},
        "train_fetch": ["logs"],
        "train_setup": "",
    }


@pytest.mark.parametrize("env", ["[A=a, B=b]", "|\n  A=a\n  B=b", "{<<: {A: a}, B: b}"])
def test_env_flags_add_to_the_files_in_any_form(env):
    assert given("run h -f job.yml --env B=2", f"env: {env}")["train_env"] == {"A": "a", "B": "2"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_job_file_may_be_saved_by_windows(encoding):
    assert given("run h -f job.yml", "name: a\r\nchdir: é\r\n".encode(encoding)) == {
        "train_name": "a",
        "train_chdir": "é",
    }


def test_a_runs_file_also_names_the_run_for_the_verbs_that_come_back():
    def own(verb, job="name: a\ncommand: x\nfetch: [out]\nfetch_dest: d\nneed: 1GiB"):
        found = given(f"{verb} h -f job.yml", job)
        return {name: value for name, value in found.items() if not name.startswith("train_")}

    assert own("attach") == {"attach_name": "a", "attach_fetch_dest": "d"}
    assert own("fetch") == {"fetch_name": "a", "fetch_dest": "d"}
    assert own("stop") == {"restore_name": "a"}
    assert own("stop", "train_command: x") == {"restore_name": "train"}
    assert own("pause", "need: 1GiB\ncommand: x") == {"pause_need": "1GiB"}


def test_a_name_of_two_playbooks_is_the_runs_only_in_a_file_without_prefixes():
    assert given("run h -f job.yml", "clear_grace: 5s") == {"train_clear_grace": "5s"}
    both = {"train_clear_grace": "1s", "clear_grace": "5s"}
    assert given("run h -f job.yml", yaml.safe_dump(both)) == both


def test_run_uploads_the_current_folder_of_a_repository_unless_it_is_the_home(tmp_path, monkeypatch):
    def upload(folder, flag="", job=""):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        return given(f"run h -f job.yml {flag}", job).get("train_upload")

    for repository in ("home", "home/project"):
        (tmp_path / repository / ".git").mkdir(parents=True)
        (tmp_path / repository / ".git/HEAD").touch()
    assert upload("home/project") == upload("home/project/sub") == upload("plain", job="upload: true") == "."
    assert upload("home") is upload("home/Downloads") is upload("plain") is None
    assert upload("home/project", "--no-upload") == upload("home/project", job="upload: false") == ""
    assert upload("home/project", "--upload src") == upload("home/project", job="upload: src") == "src"


@pytest.mark.parametrize(
    ("destination", "name", "user", "port"),
    [
        ("gpu1", "gpu1", None, None),
        ("me@corp.example.org@gpu1.example.org", "gpu1.example.org", "me@corp.example.org", None),
        ("ssh://me@gpu1:2222", "gpu1", "me", 2222),
        ("gpu1:2222,", "gpu1", None, 2222),
        ("2001:db8::22", "2001:db8::22", None, None),
        ("me@fe80::1%eth0", "fe80::1%eth0", "me", None),
        ("ssh://[2001:db8::1]:2222/", "2001:db8::1", None, 2222),
        ("me@localhost", "localhost", "me", None),
    ],
)
def test_a_host_is_an_ssh_destination(destination, name, user, port):
    wanted = {"ansible_connection": "ssh", "ansible_user": user, "ansible_port": port}
    assert hosts.inventory(destination)["all"]["hosts"] == {name: {key: one for key, one in wanted.items() if one}}


@pytest.mark.parametrize(
    ("line", "job", "said"),
    [
        ("rnu h", "", "Did you mean `gpulease run`?"),
        ("status h", "", "Did you mean `gpulease ps`?"),
        ("gpu1 run", "", "a verb comes first"),
        ("run", "", "name the host"),
        ("stop '' -i a,", "", "name the host"),
        ("run h --at '' -- true", "", "the start time is empty"),
        ("stop h ''", "", "the name is empty"),
        ("run h", "", "give the job's command after --"),
        ("run h python train.py --lr 1", "", "put -- before"),
        ("run h --command a -- b", "", "not both"),
        ("run h --nee 1G -- a", "", "Did you mean --need?"),
        ("run h --gpus 0 -- a", "", "Did you mean --devices?"),
        ("run h --train_max_time=1h -- a", "", "Did you mean --max-time?"),
        ("run h --no-uplaod -- a", "", "Did you mean --no-upload?"),
        ("run h -need 1G -- a", "", "--need has two dashes"),
        ("run h --setup --fetch out -- a", "", "--setup needs a value"),
        ("run h --need -- a", "", "--need needs a value"),
        ("run h --clear=maybe -- a", "", "takes no value"),
        ("run h --secret-env A=hunter2 -- a", "", "takes only a name"),
        ("run h --secret-env hunter2 -- a", "", "not in the environment"),
        ("run h --secrt-env=A=hunter2 -- a", "", "Did you mean --secret-env?"),
        ("run h --env NOT_SET -- a", "", "NOT_SET is not in the environment"),
        ("run h -- a \udcff", "", "not UTF-8"),
        ("run h --env A=\udcff -- a", "", "not UTF-8"),
        ("run h --result-file job.yml/x -- a", "", "job.yml"),
        ("logs h -f", "", "gpulease attach"),
        ("logs h a b", "", "'b' is a word too many"),
        ("ps 'gpu*'", "", "needs -i"),
        ("ps all", "", "needs -i"),
        ("ps ssh://me:hunter2@h", "", "not an SSH destination"),
        ("ps h:99999", "", "not an SSH destination"),
        ("ps a@h,b@h", "", "named twice"),
        ("ps h -i nowhere.yml", "", "no inventory nowhere.yml"),
        ("ps h -i job.yml", "-----BEGIN hunter2", "use --private-key"),
        ("ps h --forks many", "", "takes a number"),
        ("ps h -K --become-password-file job.yml", "", "not both"),
        ("run h -f nowhere.yml", "", "nowhere.yml cannot be read"),
        ("run h -f job.yml", "name: a\nned: 1G", "line 2: there is no variable 'ned'. Did you mean need?"),
        ("run h -f job.yml", "train_cwd: /", "Did you mean train_chdir?"),
        ("run h -f job.yml", "need: 1G\ntrain_need: 2G", "line 2: train_need is set a second time"),
        ("run h -f job.yml", "train_need: 1G\nfetch_dest: d", "write train_fetch_dest"),
        ("run h -f job.yml", "name: a\nsecret_env: A: hunter2", "line 2: this is not YAML"),
        ("run h -f job.yml", "need: {{ size }}", "quote a value that begins with {{"),
        ("run h -f job.yml", "protect: !llama", "quote a value that begins with !"),
        ("run h -f job.yml", "env:\n\tA: a", "not tabs"),
        ("stop h -f job.yml", "name:", "line 1: the name is empty"),
        ("run h -f job.yml", "- need: 1G", "must hold lines like"),
        ("run h -f job.yml", "need: \0", "is not YAML text"),
    ],
)
def test_a_mistake_gets_one_line_without_a_secret(line, job, said, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(launch.subprocess, "Popen", lambda *_argv, **_options: pytest.fail("Ansible was started"))
    (tmp_path / "job.yml").write_text(job)
    assert main(shlex.split(line)) == 125
    out, err = capfd.readouterr()
    assert not out and err.count("\n") == 1 and said in err and "hunter2" not in err


def test_the_command_supplies_all_that_the_checkouts_ansible_cfg_sets():
    def values(text):
        parser = configparser.ConfigParser()
        parser.read_string(text)
        return {key: value for section in parser.values() for key, value in section.items()}

    checkout = values((REPO / "ansible.cfg").read_text())
    supplied = {**values(settings.OWN_FILE), **dict(settings.DEFAULTS.values())}
    assert supplied == {key: checkout[key] for key in set(checkout) - {"collections_path", "stdout_callback"}}


def test_an_ansible_cfg_nearby_counts_only_with_an_inventory(tmp_path):
    (tmp_path / "ansible.cfg").write_text("[defaults]\ncollections_path = mine\n[ssh_connection]\npipelining = no\n")
    (tmp_path / "scratch").mkdir()
    alone, theirs = (settings.environment(tmp_path / "scratch", with_inventory=one) for one in (False, True))
    assert alone["ANSIBLE_CONFIG"] == str(tmp_path / "scratch/ansible.cfg") and alone["ANSIBLE_PIPELINING"] == "true"
    assert theirs["ANSIBLE_CONFIG"] == str(tmp_path / "ansible.cfg") and "ANSIBLE_PIPELINING" not in theirs
    assert theirs["ANSIBLE_COLLECTIONS_PATH"] == f"{collection.SEARCH_PATH}:{tmp_path}/mine"
    assert "ServerAliveInterval" in theirs["ANSIBLE_SSH_ARGS"]


def test_ansible_does_not_inherit_pythonunbuffered(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    assert "PYTHONUNBUFFERED" not in settings.environment(tmp_path, with_inventory=False)


def failed(reason, exit_code=None, **more):
    return {"reason": reason, "exit_code": exit_code, **more}


GOOD = {"reason": None, "exit_code": 0}


@pytest.mark.parametrize(
    ("ansible", "results", "status"),
    [
        (0, [GOOD, {"reason": None, "exit_code": None, "running": True}], 0),
        (2, [failed("job_failed", 7)], 7),
        (2, [failed("job_failed", -9)], 137),
        (2, [failed("job_failed", 143, stopped_by="max_time")], 124),
        (2, [failed("job_failed", 0, stopped_by="max_time")], 124),
        (2, [failed("job_failed", 0, stopped_by="request")], 125),
        (2, [failed("job_failed", None, stopped_by="lost")], 125),
        (2, [failed("restore_failed", 0, host_fault=True)], 123),
        (2, [failed("restore_failed", 7, host_fault=True)], 7),
        (2, [failed("fetch_failed", 0)], 125),
        (2, [failed("setup_failed")], 125),
        (2, [failed("command_missing")], 127),
        (4, [failed("unreachable", host_fault=True)], 123),
        (2, [GOOD, failed("peer_failed", 143), failed("job_failed", 3), failed("job_failed", 4)], 3),
        (2, [failed("peer_failed", 143)], 125),
        (0, [], 125),
        (250, [GOOD], 125),
        (0, [failed("unreachable", host_fault=True)], 123),
    ],
)
def test_the_exit_status(ansible, results, status):
    assert outcome.exit_status(ansible, dict(enumerate(results)), ends_with_job=True) == status


def test_only_run_and_attach_end_with_the_jobs_code():
    assert [verb.name for verb in VERBS.values() if verb.ends_with_job] == ["run", "attach"]
    assert outcome.exit_status(0, {"a": {"reason": None, "exit_code": 7}}, ends_with_job=False) == 0
    assert outcome.exit_status(2, {"a": failed("restore_failed", 143, host_fault=True)}, ends_with_job=False) == 123
