# SPDX-License-Identifier: GPL-3.0-or-later
"""Earlier releases, taken from git history, for the tests that hold today's code to their promises."""

import subprocess

import pytest

from .common import REPO, call

# One line for each release: its version, and its commit.
RELEASES = {
    "0.1.0": "eaedbcab551bf0b0a5444ffc372004a6b84a9441",
}


def unpack(version, folder):
    """Fill the folder as a checkout of that release. Skips the test if this clone lacks the commit."""
    commit = RELEASES[version]
    if subprocess.run(
        ["git", "cat-file", "-e", f"{commit}^{{commit}}"], check=False, cwd=REPO, capture_output=True
    ).returncode:
        pytest.skip(f"release {version} is commit {commit[:7]}, which is not here: use a git clone with full history")
    archive = folder / "release.tar"
    call("git", "archive", "--output", archive, commit, cwd=REPO)
    call("tar", "--extract", "--file", archive, "--directory", folder)
    archive.unlink()
    return folder
