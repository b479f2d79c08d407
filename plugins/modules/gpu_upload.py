#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Bring a folder of the controller to a work folder on the host."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_upload
short_description: Bring a folder of the controller to a work folder on the host
version_added: 0.2.0
description:
  - Each lease name has one work folder, which lasts from run to run. Only what has changed travels to it, through
    Ansible's own connection. The host needs no rsync, git or tar.
  - An upload is staged, and applied at once unless the folder is in use. So a running job never sees a later edit.
  - Applying removes the files that an earlier upload brought and this one lacks, and puts back uploaded files that
    a job changed. Files that a job made are never touched.
  - In a git repository, git says what is ignored. Elsewhere, version-control folders, environments and caches are
    left out. C(docs/work-folder.md) has the details.
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
attributes:
  check_mode:
    description: Says what would travel and be removed, and changes nothing on the host.
    support: full
  diff_mode:
    description: The summary names the files. Their content is not shown.
    support: partial
    details: It prints what was removed or put back.
options:
  state:
    description:
      - V(uploaded) stages O(src), and applies it unless a job, a setup or a starting run has the folder.
      - V(applied) applies the staged O(upload). With the O(token) of the run's own lease, it first waits for the
        setup of another run. It fails with the reason C(busy) if a job with another upload has the folder.
      - V(absent) removes the work folder, with all that jobs made in it. It fails with C(busy) while that is in use.
    type: str
    choices: [uploaded, applied, absent]
    default: uploaded
  src:
    description: The folder on the controller. A relative path starts where C(ansible-playbook) was run.
    type: raw
  exclude:
    description: More patterns to leave out, as in a C(.gitignore) file. A list, or one for each line.
    type: raw
  skip:
    description:
      - Paths on the controller to leave out, such as where results are fetched to.
      - A folder named C(gpulease-results) is always left out.
    type: raw
  max_size:
    description: A larger upload is refused before anything is read.
    type: raw
    default: 2GiB
  max_files:
    description: An upload with more files is refused likewise.
    type: raw
    default: 100000
  upload:
    description: For O(state=applied), the RV(upload) that staging returned.
    type: str
  lease:
    description: The name whose work folder it is. No lease is acquired.
  token:
    description:
      - The token of the caller's own lease, which then does not count as using the folder. It names the lease by
        itself. If that lease has ended, the call fails with the reason C(lease_lost).
  devices:
    description: Ignored, so that the action group's defaults can set it.
  project:
    description: Internal. The name of the folder O(src), so that the host can tell when another project arrives.
    type: str
  parcel:
    description: Internal. The action sends the list of files, and small changes, in it.
    type: str
  packs:
    description: Internal. Where the action has put larger changes.
    type: list
    elements: str
seealso:
  - module: gpulease.core.gpu_fetch
  - module: gpulease.core.gpu_process
"""

EXAMPLES = r"""
- name: Upload the current folder, without its data
  gpulease.core.gpu_upload:
    lease: train
    src: .
    exclude: [data/, "*.ckpt"]
  register: code

- name: Apply it once the lease is ours, if another run had the folder
  gpulease.core.gpu_upload:
    state: applied
    upload: "{{ code.upload }}"
    token: "{{ lease.token }}"
  when: not code.applied

- name: Remove the work folder
  gpulease.core.gpu_upload:
    state: absent
    lease: train
"""

RETURN = r"""
upload:
  description: The upload's id. It depends only on the paths, modes and content.
  returned: unless O(state=absent)
  type: str
  sample: 3f2a9c0e41b7d5568a10
applied:
  description: Whether it is in the work folder now. If not, it is staged.
  returned: success
  type: bool
work_path:
  description: The work folder.
  returned: success
  type: str
  sample: /home/alice/.local/state/gpulease/gpu1-5f0c21ab/work/train
files:
  description: How many files and links the upload has.
  returned: with O(state=uploaded)
  type: int
sent_files:
  description: Of how many files something travelled. Content that the host has under any name does not.
  returned: with O(state=uploaded)
  type: int
sent_bytes:
  description: How much content travelled, before compression.
  returned: with O(state=uploaded)
  type: int
written:
  description: How many files and links were written in the work folder.
  returned: success
  type: int
removed:
  description: How many files and links of earlier uploads were removed.
  returned: success
  type: int
kept:
  description: The paths at which a job's own file stays in place of the upload's, up to 100.
  returned: success
  type: list
  elements: str
  sample: [uv.lock]
summary:
  description: A line for a person.
  returned: always
  type: str
  sample: "Uploaded 1 of 42 files (3.1 KiB): train.py."
reason:
  description: A stable name for the failure. C(docs/reasons.md) lists them.
  returned: failure
  type: str
  sample: upload_too_large
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._flows.upload import flow


def main() -> None:
    run_module(flow.run, flow.OPTIONS)


if __name__ == "__main__":
    main()
