# SPDX-License-Identifier: GPL-3.0-or-later
"""`make sanity`: ansible-test sanity on the checkout. With arguments, it is one call of ansible-test with those."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPO = HERE.parent.parent
TOOLS = Path(sys.executable).parent
TARGET = REPO / ".venv-target/bin/python3.9"
# ansible-test keeps its environments and its pip script under HOME. Ours stay out of the account's own.
HOME = REPO / ".venv-sanity"
# The pip that each ansible-core in pins/ asks for. For any other, ansible-test downloads the script itself.
PIPS = ("23_1_2", "24_2", "25_2")
# pylint is most of the cost, so the code that is in no release is left to ruff.
PYLINT = ["--test=pylint", *(f"--exclude={folder}/" for folder in ("benchmarks", "molecule", "tests"))]


def prepare_home():
    cache = HOME / ".ansible/test/cache"
    cache.mkdir(parents=True, exist_ok=True)
    for pip in PIPS:
        shutil.copy(HERE / "get_pip.py", cache / f"get_pip_{pip}.py")
    # So that pip still finds the account's settings, such as a mirror.
    for name in (".config", ".pip"):
        if (Path.home() / name).exists() and not (HOME / name).is_symlink():
            (HOME / name).symlink_to(Path.home() / name)


def collect_garbage_less_often():
    """pylint and the import test make many objects and little garbage. ansible-test passes them no variable."""
    for folder in HOME.glob(".ansible/test/venv/*/*/*/lib/*/site-packages"):
        (folder / "less_garbage_collection.pth").write_text("import gc; gc.set_threshold(100_000)\n")


def copy_checkout(top):
    """ansible-test wants a real folder ansible_collections/gpulease/core: it resolves the link in collections/."""
    folder = top / "ansible_collections/gpulease/core"
    shutil.copytree(
        REPO, folder, symlinks=True, ignore=shutil.ignore_patterns(".git", ".venv*", "*_cache", "__pycache__")
    )
    subprocess.run(["git", "init", "--quiet", folder], check=True)  # so that it obeys .gitignore
    return folder


def main():
    prepare_home()
    controller = f"{sys.version_info.major}.{sys.version_info.minor}@{sys.executable}"
    argv = [TOOLS / "ansible-test", "sanity", "--target-python", f"3.9@{TARGET}", "--target-python", controller]
    env = {**os.environ, "HOME": str(HOME), "PATH": f"{os.environ['PATH']}:{TARGET.parent}"}
    with tempfile.TemporaryDirectory(prefix="gpulease-sanity-") as top:
        folder = copy_checkout(Path(top))

        def sanity(*more):
            return subprocess.run([*argv, *more], cwd=folder, env=env, stdin=subprocess.DEVNULL, check=False).returncode

        if sys.argv[1:]:
            return sanity(*sys.argv[1:])
        if failed := sanity("--prime-venvs", "--test=import", "--test=pylint"):
            return failed
        collect_garbage_less_often()
        return max(sanity("--skip-test=pylint"), sanity(*PYLINT))


if __name__ == "__main__":
    sys.exit(main())
