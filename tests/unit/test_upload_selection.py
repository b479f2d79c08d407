# SPDX-License-Identifier: GPL-3.0-or-later
"""What travels and what does not, with the real git."""

import os
import shutil
import subprocess

import pytest
from ansible_collections.gpulease.core.plugins.plugin_utils._upload import selection, snapshot, upload
from lab.uploading import Uploader, files_in, tree, write


@pytest.fixture
def up(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    return Uploader(tmp_path)


def git(folder, *args):
    settings = ["user.name=test", "user.email=test@example.org", "protocol.file.allow=always"]
    argv = ["git", *(word for setting in settings for word in ("-c", setting)), "-C", folder, *args]
    return subprocess.run(argv, check=True, capture_output=True).stdout.decode()


def repository(folder, files):
    write(folder, files)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")


def uploaded(up, files=None, **options):
    up(files, **options)
    return files_in(up.work)


def test_in_a_repository_all_that_git_does_not_ignore_travels(up, tmp_path):
    repository(up.src, {".gitignore": "*.ckpt\n.env\n", "a.py": "", "deleted.py": "", "node_modules/mine.js": ""})
    write(tmp_path, {".config/git/ignore": "*.swp\n"})
    write(up.src, {"forced.ckpt": "", ".git/info/exclude": "notes\n"})
    git(up.src, "add", "--force", "forced.ckpt")
    (up.src / "deleted.py").unlink()
    found = uploaded(up, {"new/b.py": "", ".env": "", "new/c.ckpt": "", "a.swp": "", "notes": ""})
    assert found == {".gitignore", "a.py", "new/b.py", "forced.ckpt", "node_modules/mine.js"}
    assert up.warnings == []


def test_in_a_repository_a_folder_goes_with_its_last_file(up):
    repository(up.src, {"a/b/c.py": "", "d/e/f.py": "", "d/g.bin": ""})
    up()
    (up.src / "a/b/c.py").unlink()
    up(exclude="*.py")
    assert set(tree(up.work)) == {"d", "d/g.bin"}


def test_a_subfolder_obeys_the_rules_above_it(up):
    repository(up.src, {".gitignore": ".env\n", "other.py": "", "sub/a.py": "", "sub/.env": ""})
    assert uploaded(up, src=str(up.src / "sub")) == {"a.py"}


def test_submodules_and_repositories_inside_have_their_own_rules(up, tmp_path):
    repository(tmp_path / "lib", {".gitignore": "*.o\n", "lib.c": ""})
    repository(up.src, {".gitignore": "hidden/\n"})
    git(up.src, "submodule", "add", tmp_path / "lib", "third/lib")
    repository(up.src / "nested", {".gitignore": "key\n", "n.py": "", "key": ""})
    repository(up.src / "hidden", {"h.py": ""})
    found = uploaded(up, {"third/lib/lib.o": "", "third/lib/new.c": ""})
    assert {name for name in found if ".git" not in name} == {"third/lib/lib.c", "third/lib/new.c", "nested/n.py"}
    assert not [name for name in tree(up.work) if ".git" in name.split("/")]


def test_a_worktree_is_a_repository(up, tmp_path):
    repository(tmp_path / "main", {".gitignore": ".env\n"})
    git(tmp_path / "main", "worktree", "add", up.src)
    assert uploaded(up, {".env": "", "a.py": ""}) == {".gitignore", "a.py"}


def test_a_repository_inside_a_plain_folder_is_asked_too(up, tmp_path, monkeypatch):
    repository(up.src / "repo", {".gitignore": ".env\n", ".env": ""})
    repository(tmp_path / "hooked", {"x": ""})
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "hooked/.git"))
    assert uploaded(up, {"run.sh": ""}) == {"run.sh", "repo/.gitignore"}


@pytest.mark.parametrize("rule", ["build/", "*"])
def test_a_folder_that_is_itself_ignored_travels_with_a_warning(up, rule):
    repository(up.src, {"a": ""})
    files = {".gitignore": rule, "build/x/a.py": "", "build/x/__pycache__/a.pyc": ""}
    assert uploaded(up, files, src=str(up.src / "build/x")) == {"a.py"}
    assert "git ignores all of" in up.warnings[0]


def test_a_folder_whose_files_are_ignored_one_by_one_stays_home(up):
    repository(up.src, {".gitignore": "*.key\n", "keys/a.key": ""})
    assert uploaded(up, src=str(up.src / "keys")) == set()
    assert "no file to upload" in up.warnings[0]


def test_a_tracked_folder_that_became_a_link_is_not_followed(up, tmp_path):
    repository(up.src, {"data/a": "tracked"})
    (up.src / "data").rename(tmp_path / "elsewhere")
    (up.src / "data").symlink_to(tmp_path / "elsewhere")
    up()
    assert tree(up.work) == {"data": ("lrwxrwxrwx", str(tmp_path / "elsewhere"))}


def test_a_tracked_file_that_became_a_folder_travels(up):
    repository(up.src, {"x": "", ".gitignore": "key\n"})
    (up.src / "x").unlink()
    assert uploaded(up, {"x/a": "", "x/key": ""}) == {".gitignore", "x/a"}


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [("PATH", "/nowhere", "git is not installed"), ("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1", "safe.directory")],
)
def test_nothing_travels_when_git_cannot_say(up, monkeypatch, variable, value, said):
    repository(up.src, {".gitignore": ".env\n", ".env": ""})
    monkeypatch.setenv(variable, value)
    result = up.attempt()
    assert (result["reason"], up.calls) == ("upload_failed", [])
    assert said in result["msg"]


def test_a_damaged_repository_is_not_passed_over_in_silence(up):
    repository(up.src, {"a": ""})
    (up.src / ".git/HEAD").unlink()
    assert uploaded(up) == {"a"}
    assert ".gitignore is not applied" in up.warnings[0]
    shutil.rmtree(up.src / ".git")
    assert up.attempt({".git": "gitdir: /nowhere\n"})["reason"] == "upload_failed"


def test_an_environment_that_git_does_not_ignore_is_named(up):
    repository(up.src, {"a": ""})
    assert "venv/pyvenv.cfg" in uploaded(up, {"venv/pyvenv.cfg": ""})
    assert "git does not ignore the environment venv" in up.warnings[0]


def test_outside_git_environments_are_known_by_what_is_in_them(up, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    left = ["py311/pyvenv.cfg", "py311/bin/x", "a/c/conda-meta/history", ".hg/x", "a/__pycache__/x", "t/CACHEDIR.TAG"]
    assert uploaded(up, dict.fromkeys([*left, "env/cartpole.py", ".env"], "")) == {"env/cartpole.py", ".env"}
    assert set(os.listdir(up.work)) == {"a", "env", ".env"}
    assert uploaded(up, exclude=["!t", "!.hg"]) >= {"t/CACHEDIR.TAG", ".hg/x"}


NAMES = ["a.log", "b.txt", "d/a.log", "d/keep.log", "d/e/b.txt", "e", "x/d/b.txt", "sp ace", "#h", "c1", "c+", "[z"]


@pytest.mark.parametrize(
    "patterns",
    [
        *("*.log", "*.log\n!keep.log", "/a.log", "d/", "/d", "e/", "e", "d/e", "d/*.log", "**/d/b.txt", "d/**"),
        *("d/**/b.txt", "d\n!d/keep.log", "d/*\n!d/keep.log", "?.txt", "c[0-9]", "c[!0-9]", "c+", "sp ace", "\\#h"),
        *("#h", "*\n!*/\n!*.txt", "d/**\n!d/e/", "\\[z", "d**t"),
    ],
)
def test_exclude_means_what_it_would_in_gitignore(up, tmp_path, patterns):
    write(tmp_path / "peer", dict.fromkeys(NAMES, ""))
    write(tmp_path, {"rules": patterns})
    git(tmp_path / "peer", "init")
    expected = git(tmp_path / "peer", "ls-files", "--others", f"--exclude-from={tmp_path}/rules").splitlines()
    assert uploaded(up, dict.fromkeys(NAMES, ""), exclude=patterns) == set(expected)


def test_exclude_also_leaves_out_tracked_files(up):
    repository(up.src, {"data/a": "", "b": ""})
    assert uploaded(up, exclude=["./data/"]) == {"b"}


@pytest.mark.parametrize("in_git", [False, True])
def test_results_never_travel(up, in_git, monkeypatch):
    if in_git:
        repository(up.src, {"a": ""})
    monkeypatch.chdir(up.src)
    files = dict.fromkeys(["a", "gpulease-results/h/x", "d/gpulease-results/x", "back/h/x", "result.json"], "")
    assert uploaded(up, files, src=".", skip=["back", "~/src/result.json", "/elsewhere"]) == {"a"}


def test_results_that_were_fetched_into_the_folder_itself_do_not_travel(up):
    write(up.src, {"a": "", "gpu1/train/out": ""})
    request = upload.read_request({"src": str(up.src), "skip": [str(up.src)]}, results=["gpu1/train"])
    assert set(selection.Selection(request).paths) == {b"a", b"gpu1"}


@pytest.mark.parametrize("in_git", [False, True])
def test_a_pipe_is_skipped_with_a_note(up, in_git):
    if in_git:
        repository(up.src, {".gitignore": "quiet\n"})
        os.mkfifo(up.src / "quiet")
    os.mkfifo(up.src / "pipe")
    assert up({"a": ""})["summary"].endswith("do not travel: pipe.")
    assert not os.path.lexists(up.work / "pipe")


def test_too_much_is_refused_before_anything_is_read_or_sent(up, monkeypatch):
    monkeypatch.setattr(snapshot, "_read_at", None)
    write(up.src, {"runs/old/a": "", "runs/note": "x", "data/b": "", "a.py": "x"})
    os.truncate(up.src / "runs/old/a", 2 << 30)
    os.truncate(up.src / "data/b", 1 << 29)
    result = up.attempt()
    assert (result["reason"], up.calls) == ("upload_too_large", [])
    assert "2.5 GiB in 4 files" in result["msg"]
    assert "The largest: runs/old/ (2 GiB), data/ (512 MiB)." in result["msg"]
    assert result["msg"].endswith("raise train_upload_max_size.")


def test_too_many_files_are_refused_until_the_limit_is_raised(up, monkeypatch):
    result = up.attempt({**{f"many/{n}": "" for n in range(5)}, "a": ""}, max_files=5)
    assert "many/ (5 files)" in result["msg"] and result["msg"].endswith("raise train_upload_max_files.")
    assert up(max_files="6")["files"] == 6
    monkeypatch.setattr(selection, "_COUNT_ON", -1)
    assert "at least 0 B in 3 files" in up.attempt(max_files=2)["msg"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"src": "~/nowhere"}, "path_missing"),
        *(({"src": src}, "bad_argument") for src in ("~/src/a", "", None, ["a"])),
        *(({"max_size": size}, "bad_argument") for size in (5, "50%")),
        *(({"max_files": count}, "bad_argument") for count in (-1, "many", True)),
        *(({"exclude": [line]}, "bad_argument") for line in ("[z-a]", "[[:digit:]]", "../x", "*a" * 30)),
    ],
)
def test_a_bad_option_is_refused_without_a_call(up, options, reason):
    assert (up.attempt({"a": ""}, **options)["reason"], up.calls) == (reason, [])
