# SPDX-License-Identifier: GPL-3.0-or-later
"""Documentation of the options that gpu_process and gpu_container share. Private to this collection."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
attributes:
  check_mode:
    description: Makes every check, and says what it would run.
    support: full
  diff_mode:
    description: Prints the summary.
    support: full
options:
  state:
    description:
      - V(set_up) runs O(setup) and prints its log. It takes no devices, and fails with C(setup_failed) unless that
        exits with 0. While another run is using the work folder it does nothing, and C(work_ready) is false.
      - V(prepared) checks all that can be checked, and pulls the image. It needs no lease.
      - V(started) starts the job, and returns once O(ready) holds.
      - V(finished) starts the job, prints its log as it grows, and fails with C(job_failed) unless it exits with 0.
      - If the same job is already running, both follow it and start nothing. V(finished) also returns the result of
        such a job that ended while nobody was waiting for it.
      - V(absent) stops the lease's job.
    type: str
    default: finished
    choices: [set_up, prepared, started, finished, absent]
  name:
    description: The job's name, and its container's. The default comes from the lease's name.
    type: str
  command:
    description: A list, or a string that is split as a shell would split it. No shell runs, and nothing is expanded.
    type: raw
  chdir:
    description:
      - The folder that the job starts in. For a process it can begin with V(~/). A relative path is inside the work
        folder.
      - The default is the work folder if the job uses it, and else the home or the image's own.
    type: str
  work:
    description:
      - Run in the work folder of the lease's name, which lasts from run to run. A container has it at C(/work).
      - O(upload) and O(setup) imply this.
    type: bool
    default: false
    version_added: 0.2.0
  upload:
    description:
      - The id that M(gpulease.core.gpu_upload) returned. The job starts only on that upload, and with another it is
        another job.
    type: str
    version_added: 0.2.0
  setup:
    description:
      - For V(set_up). A command to run where the job will, with its variables and image. C(sh) runs a string, and a
        list is run as it is.
      - With V(prepared) or in check mode, it says that a setup is still to come, so the job's program need not exist.
    type: raw
    version_added: 0.2.0
  fetch:
    description: Paths or patterns that hold the job's results. They are noted for M(gpulease.core.gpu_fetch).
    type: raw
    version_added: 0.2.0
  env:
    description:
      - Variables for the job, as a mapping or as C(NAME=value) lines. Quote values such as V(3.10) and V(true).
      - The job inherits little else. C(PYTHONUNBUFFERED) is set, so that its lines appear at once.
      - C(GPULEASE_RUN) is the run's id, and C(GPULEASE_WORK) the work folder if it uses one.
      - The vendor's variables show it only its devices. C(docs/containers.md) lists them.
    type: raw
  secret_env:
    description:
      - Like O(env), but kept out of command lines and results. Values of 4 characters or more are masked in the log.
    type: raw
  ready:
    description:
      - For V(started). An HTTP URL that must answer with a status below 400 from the host,
        or a command that must succeed beside the job.
    type: raw
  ready_timeout:
    description: How long to wait for O(ready). A job that exits fails the task at once.
    type: raw
    default: 10m
  recreate:
    description: If the lease is running a different job, replace it. Otherwise the call fails with C(busy).
    type: bool
    default: false
  max_time:
    description: Stop the job after this long, and release the lease.
    type: raw
  grace:
    description: The time between SIGTERM and SIGKILL when the job is stopped.
    type: raw
    default: 60s
  on_disconnect:
    description: What becomes of the job when no controller has waited for it for O(disconnect_timeout).
    type: str
    default: continue
    choices: [continue, stop]
  disconnect_timeout:
    description: See O(on_disconnect). A waiting task also tries for this long to get a lost connection back.
    type: raw
    default: 60s
  release_on_exit:
    description: Have the host release the lease as soon as the job exits.
    type: bool
    default: false
  job_id:
    description: Only watch, or with V(absent) stop, the job with this id. Its other options are then not needed.
    type: str
  wait:
    description:
      - For V(finished). Return after this long even if the job is still running.
      - V(turn) waits to the end if there are as many forks as hosts. Otherwise it returns after a few seconds, to give
        the other hosts a turn.
    type: raw
  together:
    description: For V(finished). Return as soon as this task fails on another host.
    type: bool
    default: false
  rendezvous:
    description:
      - Sets torchrun's variables for a job that spans hosts, each as C(NAME) and as C(PET_NAME),
        and C(PET_NPROC_PER_NODE=auto). O(env) overrides them.
    type: dict
    suboptions:
      master_addr:
        description: The address of the first host.
        type: str
        required: true
      master_port:
        description: A free port there.
        type: int
        default: 29500
      nnodes:
        description: The number of hosts.
        type: int
        required: true
      node_rank:
        description: This host's number, from 0.
        type: int
        required: true
  log_cursor:
    description: Print the log from here on. Pass what an earlier task with O(wait) returned.
    type: str
notes:
  - The job belongs to the host. It goes on when the controller goes away, and its log and exit code outlive it.
  - A lease runs one job at a time.
"""
