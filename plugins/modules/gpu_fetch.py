#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Bring a run's results to the controller."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_fetch
short_description: Bring a run's results to the controller
version_added: 0.2.0
description:
  - Copies files and folders from a job's folder to C(DEST/HOST/NAME/), while the job runs or at any time after it.
    It needs no lease, and only Python on the host.
  - A file travels only if its size or time differs from the copy's, and replaces the copy only once it is whole.
    After a cut, the next call goes on where this one stopped. Files that the host no longer has stay.
  - Modes are kept, without setuid, setgid or writing for everyone. Links are kept, unless they lead out of the results.
author: gpulease contributors (@gpulease)
attributes:
  check_mode:
    description: Says what would travel.
    support: full
  diff_mode:
    description: The summary says what travelled.
    support: none
options:
  paths:
    description:
      - Paths or patterns, as a list or one on each line. The default is what the run asked for.
      - They start at the job's folder. V(*), V(?) and V([a-z]) match within a name, and V(**) any number of folders.
        None matches a name that begins with a dot. A folder comes with all that is in it.
      - For a container, V(/work) is the work folder. Any other absolute path, or one that begins with V(~/), is on the
        host, and lands under its whole path.
    type: raw
  dest:
    description:
      - The folder on the controller. A relative path starts where Ansible was run, and V(~/) works.
      - The default is C(gpulease-results), which git is told to ignore.
    type: str
  lease:
    description: The name that the job ran under. The default is that of the running or latest run.
    type: str
  job_id:
    description:
      - The id, or its beginning, of the run whose folder and patterns are meant. The default is the latest.
      - The runs of a name share one folder, so the files are as the last run left them.
    type: str
  required:
    description: Fail with C(path_missing) if nothing at all matches. Otherwise each pattern that does not is a warning.
    type: bool
    default: true
  state_dir:
    description: The folder that holds the leases and work folders, if they were given one.
    type: str
  token:
    description: Ignored, so that the action group's defaults can set it.
    type: str
  devices:
    description: Ignored, so that the action group's defaults can set it.
    type: raw
  request:
    description: Internal. The action asks for the files' content with it.
    type: str
requirements:
  - Linux with Python 3.9 or newer on the managed host
seealso:
  - module: gpulease.core.gpu_upload
"""

EXAMPLES = r"""
- name: Bring back what the last run asked for
  gpulease.core.gpu_fetch:
    lease: train

- name: Look at the figures so far
  gpulease.core.gpu_fetch:
    lease: train
    paths: [runs/**/metrics.json, "*.png"]
    dest: ~/results
"""

RETURN = r"""
dest:
  description: The folder on the controller that has this host's results.
  returned: when the host was listed
  type: str
  sample: /home/me/project/gpulease-results/gpu1.example.org/train
files:
  description: How many files arrived, or in check mode would.
  returned: when the host was listed
  type: int
  sample: 12
bytes:
  description: Their size in all.
  returned: when the host was listed
  type: int
  sample: 328450112
unchanged:
  description: How many files were there already.
  returned: when the host was listed
  type: int
  sample: 3
missing:
  description: The patterns that matched nothing.
  returned: when the host was listed
  type: list
  elements: str
  sample: ["*.png"]
summary:
  description: A few lines for a person.
  returned: always
  type: str
  sample: Fetched 12 files (313.2 MiB) to gpulease-results/gpu1.example.org/train; 3 had not changed.
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: fetch_failed
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._flows.fetch import flow


def main() -> None:
    run_module(flow.run, flow.OPTIONS)


if __name__ == "__main__":
    main()
