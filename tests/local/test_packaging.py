# SPDX-License-Identifier: GPL-3.0-or-later
"""The collection as it is published: built, installed far from the checkout, run, and read by Galaxy's own tools."""

import json
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest
import yaml
from lab import REPO, awx, command, specs
from lab.plays import ANSIBLE_PLAYBOOK, DEPRECATION, TARGET_PYTHON, shortcuts

GALAXY = yaml.safe_load((REPO / "galaxy.yml").read_text())
TARBALL = f"gpulease-core-{GALAXY['version']}.tar.gz"
PRODUCT = ("meta", "playbooks", "plugins", "roles")
PUBLISH = REPO / ".venv-publish/bin"
publishing = pytest.mark.skipif(not PUBLISH.with_name("installed").exists(), reason="run `make environments` first")


class User:
    """Someone with an empty home, no ansible.cfg and no checkout."""

    def __init__(self, home, env=None):
        self.home, self.env = home, env or {}
        self.collection = home / ".ansible/collections/ansible_collections/gpulease/core"

    def run(self, *argv, tools=ANSIBLE_PLAYBOOK.parent, stderr=subprocess.STDOUT, **env):
        env.update(self.env)
        env.update(HOME=str(self.home), PATH=f"{tools}:/usr/bin:/bin", LC_ALL="C.UTF-8", ANSIBLE_NOCOLOR="1")
        env["ANSIBLE_REMOTE_TMP"] = str(self.home / "tmp")  # its default is in the account's real home
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": stderr}
        done = subprocess.run(argv, check=False, cwd=self.home, env=env, text=True, timeout=600, **streams)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def files(self):
        """What is installed, but for Ansible's own lists of it."""
        paths = [path for path in self.collection.glob("*/**/*") if path.is_file() and path.suffix != ".pyc"]
        return {str(path.relative_to(self.collection)): path.read_bytes() for path in paths}

    def play(self, *playbooks, **variables):
        box = f"box ansible_connection=local ansible_python_interpreter={TARGET_PYTHON}"
        (self.home / "hosts").write_text(f"[gpu]\n{box}\n")
        variables.update({f"{role}_devices": "cpu" for role in specs.ROLES})
        variables.update({f"{role}_state_dir": str(self.home / "state") for role in specs.ROLES})
        # A need that is always met: nothing of this machine's is ever paused.
        variables.update(train_need="1MiB", borrow_need="1MiB", monitor_ttl="5m")
        output = self.run("ansible-playbook", "-i", "hosts", *playbooks, "-e", json.dumps(variables))
        assert not DEPRECATION.search(output), output
        assert not list(self.home.glob("state/*/leases/*/record.json"))
        return output


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """Has the tarball, built from this checkout with all that lies in it, and has installed it."""
    user = User(tmp_path_factory.mktemp("home"), shortcuts(packed=False))
    user.run("ansible-galaxy", "collection", "build", REPO)
    user.run("ansible-galaxy", "collection", "install", "--offline", TARBALL)
    return user


def test_the_tarball_holds_the_product_and_nothing_else(user):
    with tarfile.open(user.home / TARBALL) as archive:
        members = archive.getmembers()
    folders = {"awx", "changelogs", "docs", "examples", "meta", "playbooks", "plugins", "roles"}
    top = {member.name.split("/")[0] for member in members}
    assert {name for name in top if not name.endswith(".md")} == folders | {"FILES.json", "MANIFEST.json", "LICENSE"}
    assert all(member.isfile() or member.isdir() for member in members)
    assert not [member.name for member in members if "/." in member.name or "__pycache__" in member.name]
    sources = {str(path.relative_to(REPO)) for path in [*REPO.glob("plugins/**/*.py"), *REPO.glob("roles/**/*.yml")]}
    assert sources <= {member.name for member in members}
    assert (user.home / TARBALL).stat().st_size < 2 << 20


def test_the_wheel_holds_the_command_and_the_tarballs_collection_and_nothing_else(user):
    inside, version = "ansible_collections/gpulease/core/", GALAXY["version"]
    with zipfile.ZipFile(command.build(user.home, "wheel")) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    assert {name.split("/")[0] for name in files} == {
        "ansible_collections",
        "gpulease",
        f"gpulease-{version}.dist-info",
    }
    assert yaml.safe_load(files.pop(f"{inside}galaxy.yml")) == GALAXY
    product = {name: data for name, data in user.files().items() if name.split("/")[0] in PRODUCT}
    assert {name.removeprefix(inside): data for name, data in files.items() if name.startswith(inside)} == product
    sources = {f"gpulease/{path.name}" for path in (REPO / "src/gpulease").iterdir() if path.is_file()}
    assert {name for name in files if name.startswith("gpulease/")} == sources

    with tarfile.open(command.build(user.home, "sdist")) as sdist:
        sdist.extractall(user.home / "sdist")
    rebuilt = command.build(user.home / "sdist", "wheel", user.home / f"sdist/gpulease-{version}")
    assert rebuilt.read_bytes() == (user.home / rebuilt.name).read_bytes()


def test_the_version_has_a_changelog_entry():
    assert GALAXY["version"] in yaml.safe_load((REPO / "changelogs/changelog.yaml").read_text())["releases"]


def test_from_a_git_url_the_same_files_are_installed_and_train_runs(user, tmp_path):
    """This play has none of the shortcuts of the others: Python and Ansible are as a user has them."""
    other = User(tmp_path)
    origin = awx.copy_project(tmp_path / "origin")
    git = ["git", "-C", origin, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for words in ("init -q", "add .", "commit -qm Release", "tag release"):
        other.run(*git, *words.split())
    other.run("ansible-galaxy", "collection", "install", f"git+file://{origin},release")
    shutil.rmtree(origin)
    assert other.files() == user.files()
    assert "[box] trained" in other.play("gpulease.core.train", train_command="echo trained")


def test_a_fleet_playbook_includes_the_roles_and_train_runs_by_its_name(user):
    shutil.copytree(user.collection / "examples", user.home / "site")
    output = user.play("site/fleet.yml", "gpulease.core.train", train_command="echo trained")
    assert output.index(" is ready") < output.index("[box] trained") < output.index("covers 1 of 1 hosts")
    assert output.count("[box] trained") == 2
    assert "box" in (user.home / "gpu-usage/report.html").read_text()


def test_ansible_doc_has_a_full_page_for_everything(user):
    kinds = {"module": "plugins/modules", "role": "roles"}
    kinds.update({kind: f"plugins/{kind}" for kind in ("callback", "filter", "inventory", "lookup")})
    private = {"action", "doc_fragments", "module_utils", "plugin_utils", "__pycache__"}
    assert {f"plugins/{name}" for name in set(os.listdir(REPO / "plugins")) - private} <= set(kinds.values())
    for kind, folder in kinds.items():
        names = [f"gpulease.core.{path.stem}" for path in (user.collection / folder).glob("[a-z]*")]
        pages = json.loads(user.run("ansible-doc", "--json", "--type", kind, *names, stderr=None))
        assert sorted(pages) == sorted(names) != []
        for name, page in pages.items():
            for doc in page["entry_points"].values() if kind == "role" else [{**page, **page["doc"]}]:
                needed = ["short_description", "description", "options", "examples"]
                needed += {"module": ["return", "attributes"], "filter": ["return"], "lookup": ["return"]}.get(kind, [])
                needed = needed[:2] if kind == "callback" else needed  # it has no options, and is not a task
                assert not [key for key in needed if not doc.get(key)], name
                assert kind == "callback" or name in doc["examples"]


@publishing
def test_antsibull_docs_finds_nothing_wrong(user):
    checks = ["--plugin-docs", "--validate-collection-refs=dependent", "--disallow-unknown-collection-refs"]
    user.run("antsibull-docs", "lint-collection-docs", *checks, user.collection, tools=PUBLISH)
    user.run("antsibull-changelog", "lint-changelog-yaml", REPO / "changelogs/changelog.yaml", tools=PUBLISH)


@publishing
def test_galaxy_importer_takes_the_tarball_without_a_warning(user):
    # `make lint` runs ansible-lint, with more rules than the importer would.
    settings = {"GALAXY_IMPORTER_RUN_ANSIBLE_LINT": "false", "GALAXY_IMPORTER_CHECK_REQUIRED_TAGS": "true"}
    output = user.run("python", "-m", "galaxy_importer.main", TARBALL, tools=PUBLISH, **settings)
    assert not [line for line in output.splitlines() if line.startswith(("WARNING", "ERROR"))]
    contents = json.loads((user.home / "importer_result.json").read_text())["docs_blob"]["contents"]
    assert {item["content_name"] for item in contents if item["doc_strings"]} >= set(specs.MODULES)
    assert {item["content_name"] for item in contents if item["readme_html"]} >= set(specs.ROLES)


@publishing
def test_ansible_builder_makes_a_context_that_installs_the_tarball(user):
    shutil.copytree(REPO / "awx", user.home / "awx")
    (user.home / "dist").mkdir()
    shutil.copy(user.home / TARBALL, user.home / "dist")
    options = ["--file", "awx/execution-environment.yml", "--context", "dist/context"]
    user.run("ansible-builder", "create", *options, "--output-filename", "Containerfile", tools=PUBLISH)
    # The image's build runs this same command in this folder.
    builder = User(user.home / "dist/context/_build")
    builder.run("ansible-galaxy", "collection", "install", "--offline", "-r", "requirements.yml")
    assert (builder.collection / "playbooks/train.yml").exists()
