---
argument_specs:
  main:
    short_description: Run one job on borrowed devices
    description:
      - Uploads your code and runs its setup, borrows the devices, runs the job with its log live, always restores,
        and brings the results back.
      - If the same job is still running, this follows it. If it has ended, this trains again. The attach playbook
        never does.
      - Sets C(train_result), C(borrow_result) and C(train_fetch_result).
    author: gpulease contributors (@gpulease)
    version_added: 0.1.0
    options:
      train_command:
        description: The job, as a list or a string. No shell runs. Required unless the image has a command of its
          own.
        type: raw
      train_image:
        description: The image to run the job in. Without one, the job is a process on the host.
        type: str
      train_name:
        description: The run's name. Runs with different names can work side by side, each with its own work folder.
        type: str
        default: train
      train_chdir:
        description: The folder that the job starts in. A relative path is inside the work folder.
        type: str
      train_upload:
        description:
          - A folder on the controller, to copy into the work folder on the host. Only changed files travel.
          - In a git repository, what git ignores is left out. A relative path starts where Ansible was run.
        type: str
      train_upload_exclude:
        description: More patterns to leave out, as in C(.gitignore).
        type: raw
      train_upload_max_size:
        description: A larger upload is refused.
        type: raw
        default: 2GiB
      train_upload_max_files:
        description: An upload with more files is refused.
        type: raw
        default: 100000
      train_setup:
        description:
          - A command to run in the work folder before anything is paused, such as V(uv sync). It runs in the image, if
            there is one.
          - A string is run by C(sh), so V(&&) works. A list is run as it is.
        type: raw
      train_fetch:
        description: Paths or patterns in the job's folder, to bring back after the job, also if it failed.
        type: raw
      train_fetch_dest:
        description: The folder on the controller for what is fetched. Files land in C(DEST/HOST/NAME/).
        type: str
        default: gpulease-results
      train_work:
        description: Run in the work folder that an earlier run left, even without an upload, a setup or a fetch.
        type: bool
        default: false
      train_env:
        description: Environment variables for the job, as a mapping or as C(NAME=value) lines.
        type: raw
      train_secret_env:
        description: Environment variables that stay out of command lines, logs and results.
        type: raw
      train_wait:
        description: Whether to wait for the job, also while it is queued. Either way the host restores when it exits.
        type: bool
        default: true
      train_max_time:
        description: Stop the job after it has run for this long, in all its turns together.
        type: raw
      train_grace:
        description: The time between SIGTERM and SIGKILL when the job is stopped.
        type: raw
        default: 60s
      train_on_disconnect:
        description: Whether the job should V(continue) or V(stop) if you disconnect. The default is V(continue), but
          V(stop) for a distributed run. With O(train_wait=false), or if the host starts it, the job always continues.
        type: str
      train_disconnect_timeout:
        description: How long the controller or the host may be out of reach.
        type: raw
        default: 60s
      train_queue:
        description:
          - If the devices, their memory or the name are taken, wait on the host, in order. You need not stay.
          - Runs that follow each other share one pause. With O(train_wait=false), this returns once the run waits.
        type: bool
        default: false
      train_at:
        description:
          - Start at a time in the host's zone, such as V("01:00") or V(2027-01-04 01:00), or after V(+2h). In YAML,
            quote it.
          - It implies O(train_queue).
        type: raw
      train_window:
        description:
          - Run only within these hours of each day, such as V("22:00-07:00"), in the host's zone.
          - It implies O(train_queue) and O(train_resumable).
        type: raw
      train_resumable:
        description: Start the job again after a yield, the window's end or a reboot. It must save on SIGTERM, and go on
          from there.
        type: bool
        default: false
      train_notify:
        description: A URL that the host posts to, or a command that it runs, when the run ends, cannot start, or leaves
          something down. It is kept secret.
        type: raw
      train_engine:
        description: V(podman), V(docker) or V(auto).
        type: str
        default: auto
      train_pull:
        description: When to pull the image, V(missing), V(always) or V(never).
        type: str
        default: missing
      train_volumes:
        description: Mounts like V(/data:/data:ro).
        type: raw
      train_network:
        description: The container's network. A distributed run defaults to V(host).
        type: str
      train_ipc:
        description: The container's IPC namespace.
        type: str
      train_shm_size:
        description: The size of the container's C(/dev/shm).
        type: raw
      train_privileged:
        description: Whether the container is privileged.
        type: bool
        default: false
      train_extra_args:
        description: More options for the engine.
        type: raw
      train_devices:
        description:
          - Indexes, UUIDs or PCI addresses; V(all); or V(cpu).
          - The default is all accelerators, but for a small integrated GPU beside a card.
        type: raw
      train_need:
        description: The memory to free on each device, such as V(48GiB). Without it, every LLM server that holds
          memory there is paused.
        type: raw
      train_pick:
        description: Choose this many devices that have room, preferring those that nobody uses.
        type: raw
      train_wait_timeout:
        description: How long to wait for devices that are taken. For a queued run, V(0) is no limit.
        type: raw
        default: 0
      train_pause:
        description: Whether to pause LLM servers.
        type: bool
        default: true
      train_servers:
        description: The servers, units, containers or processes that may be paused. Include V(auto) for every
          recognised LLM server, which is the default. See M(gpulease.core.llm_pause).
        type: raw
      train_protect:
        description: What must be neither paused nor cleared.
        type: raw
      train_method:
        description: How to pause, V(auto), V(unload) or V(stop).
        type: str
        default: auto
      train_exclusive:
        description: Also pause idle servers, which could load a model in the meantime.
        type: bool
        default: false
      train_drain_timeout:
        description: How long requests in flight may take to finish. The default is that of M(gpulease.core.llm_pause).
        type: raw
      train_health_timeout:
        description: How long a restored server may take to answer. The default is that of M(gpulease.core.llm_pause).
        type: raw
      train_clear:
        description: First end the processes that killed jobs left on the devices. That cannot be undone.
        type: bool
        default: false
      train_clear_scope:
        description: Whose processes may be cleared, V(orphans), V(user), V(all) or only V(targets).
        type: str
        default: orphans
      train_clear_targets:
        description: More to clear, by process pattern or container name.
        type: raw
      train_clear_grace:
        description: How long what is cleared has between SIGTERM and SIGKILL.
        type: raw
        default: 60s
      train_clear_remove_containers:
        description: Remove the containers that clearing stops, so that their names can be used again.
        type: bool
        default: false
      train_record:
        description: Whether to record the devices' usage, for the summary and for reports.
        type: bool
        default: true
      train_idle_timeout:
        description: The host gives the devices back after this long without use, or V(never).
        type: raw
        default: 2m
      train_ttl:
        description: The host gives the devices back after this long, and stops a job that is still running.
        type: raw
      train_state_dir:
        description: The folder on the host for records, receipts and logs.
        type: str
      train_hold_after:
        description: Hold the memory for this long after the job, for the next run with the same name.
        type: raw
      train_hold_size:
        description:
          - How much memory to hold. It has an effect only with O(train_hold_after) or O(train_hold_lend).
          - With O(train_hold_after), the default is the need, else all but 1 GiB.
        type: raw
      train_hold_lend:
        description:
          - How much of the hold the job gets, such as V(14GiB). The rest stays held. The default is all.
          - With O(train_hold_size) and no O(train_hold_after), the hold ends with the job. On its own, this applies
            to a hold that you made earlier under the same name.
        type: raw
      train_hold_image:
        description: An image with the vendor's runtime, for holding on a host that lacks it.
        type: str
      train_distributed:
        description: Run one job across all hosts of the play, all or nothing, with torchrun's rendezvous variables.
        type: bool
        default: false
      train_address:
        description: The address at which the other hosts reach this one. The default is the one that Ansible uses.
        type: str
      train_master_port:
        description: The rendezvous port on the first host.
        type: int
        default: 29500
    examples: |
      - name: Fine-tune in a container
        ansible.builtin.include_role:
          name: gpulease.core.train
        vars:
          train_image: registry.example.org/trainer:1.4
          train_command: python train.py --epochs 3
          train_need: 48GiB
