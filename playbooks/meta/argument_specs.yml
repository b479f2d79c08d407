---
# The variables of each playbook. Those of train and monitor are in their roles' specs too.
argument_specs:
  clear:
    short_description: Clear stale device memory
    description: See M(gpulease.core.gpu_vram_clear) for the values. Sets C(clear_result).
    options:
      gpulease_hosts: &hosts
        description: The hosts to run on, as a pattern. The default is all.
        type: raw
      gpulease_result_file: &result_file
        description: A file on the controller for the outcome on each host, as JSON. It is written on failure too.
        type: str
      clear_devices: &devices
        description: Indexes, UUIDs or PCI addresses; V(all); or V(cpu). The default is all accelerators.
        type: raw
      clear_need:
        description: The memory that must be free on each device.
        type: raw
      clear_max_used:
        description: The most memory that may stay in use on each device.
        type: raw
      clear_scope:
        description: Whose processes may be ended, V(orphans), V(user), V(all) or only V(targets).
        type: str
        default: orphans
      clear_targets:
        description: More to end, by process pattern or container name.
        type: raw
      clear_protect:
        description: What must not be ended.
        type: raw
      clear_grace:
        description: The time between SIGTERM and SIGKILL.
        type: raw
      clear_timeout:
        description: How long to wait for the memory to come free.
        type: raw
      clear_remove_containers:
        description: Whether to remove the containers that are stopped.
        type: bool
        default: false
      clear_state_dir: &state_dir
        description: The folder on the host for records, receipts and logs.
        type: str
  attach:
    short_description: Follow a run, or report one that has ended
    description: It never starts one. Sets C(attach_result).
    options:
      gpulease_hosts: *hosts
      gpulease_result_file: *result_file
      attach_name: &run_name
        description: The name of the run. The default is the running or latest run of any name.
        type: str
      attach_run: &run
        description: The id of the run, or its beginning, as the status playbook lists it.
        type: raw
      attach_fetch:
        description: Whether to bring back the results that the run asked for.
        type: bool
        default: true
      attach_fetch_dest: &fetch_dest
        description: The folder on the controller for what is fetched. Files land in C(DEST/HOST/NAME/).
        type: str
        default: gpulease-results
      attach_state_dir: *state_dir
  fetch:
    short_description: Bring a run's results back
    description: See M(gpulease.core.gpu_fetch) for the values. Sets C(fetch_result).
    options:
      gpulease_hosts: *hosts
      gpulease_result_file: *result_file
      fetch_name: *run_name
      fetch_run: *run
      fetch_paths:
        description: Paths or patterns in the job's folder. The default is what the run asked for.
        type: raw
      fetch_dest: *fetch_dest
      fetch_state_dir: *state_dir
  logs:
    short_description: Show or save a run's whole log
    description: Sets C(logs_result).
    options:
      gpulease_hosts: *hosts
      gpulease_result_file: *result_file
      logs_name: *run_name
      logs_run: *run
      logs_lines:
        description: Show only this many of the last lines.
        type: raw
      logs_dest:
        description: Save the log here on the controller, instead of showing it.
        type: str
      logs_state_dir: *state_dir
  pause:
    short_description: Free devices for work by hand, for a time
    description: Pauses LLM servers until O(pause_ttl) has passed. Run it again for more time. Sets C(pause_result).
    options:
      gpulease_hosts: *hosts
      gpulease_result_file: *result_file
      pause_need:
        description: The memory to free on each device, such as V(48GiB). Without it, every LLM server that holds
          memory there is paused.
        type: raw
      pause_ttl:
        description: The host brings the servers back after this long. There is always a limit.
        type: raw
        default: 2h
      pause_devices: *devices
      pause_pick:
        description: Choose this many of the devices, each with the needed memory.
        type: raw
      pause_wait_timeout:
        description: How long to wait for devices that are taken.
        type: raw
        default: 0
      pause_servers:
        description: The servers, units, containers or processes that may be paused. Include V(auto) for every
          recognised LLM server, which is the default. See M(gpulease.core.llm_pause).
        type: raw
      pause_protect:
        description: What must not be paused.
        type: raw
      pause_method:
        description: How to pause, V(auto), V(unload) or V(stop).
        type: str
        default: auto
      pause_exclusive:
        description: Also pause idle servers, which could load a model in the meantime.
        type: bool
        default: false
      pause_drain_timeout:
        description: How long requests in flight may take to finish.
        type: raw
      pause_health_timeout:
        description: How long a restored server may take to answer.
        type: raw
      pause_name:
        description: A name for this pause, by which the restore playbook can end it.
        type: str
        default: pause
      pause_state_dir: *state_dir
  hold:
    short_description: Hold device memory
    description: See M(gpulease.core.gpu_hold) for the values. Sets C(hold_result).
    options:
      gpulease_hosts: *hosts
      gpulease_result_file: *result_file
      hold_state:
        description: V(held), or V(released) to let go.
        type: str
        default: held
      hold_devices: *devices
      hold_size:
        description: How much to hold on each device. Give this or O(hold_keep_free).
        type: raw
      hold_keep_free:
        description: Hold all but this much.
        type: raw
      hold_lend:
        description: How much of the hold a job gets. The rest stays held. The default is all.
        type: raw
      hold_pick:
        description: Choose this many of the devices, each with O(hold_size) free.
        type: raw
      hold_wait_timeout:
        description: How long O(hold_pick) waits for such devices.
        type: raw
        default: 0
      hold_ttl:
        description: How long the hold lasts.
        type: raw
      hold_image:
        description: An image with the vendor's runtime, for a host that lacks it.
        type: str
      hold_engine:
        description: V(podman), V(docker) or V(auto).
        type: str
        default: auto
      hold_name:
        description: The hold's name. A run of the train playbook with the same name takes the memory over.
        type: str
        default: train
      hold_state_dir: *state_dir
  monitor:
    short_description: Record GPU usage, or report on it
    description: It also takes the variables of the monitor role.
    options:
      gpulease_hosts: *hosts
      gpulease_result_file: *result_file
  restore:
    short_description: Give the host back
    description: Stops this account's jobs and holds, cancels its waiting runs, and brings back what they paused.
      Sets C(restore_result).
    options:
      gpulease_hosts: *hosts
      gpulease_result_file: *result_file
      restore_name:
        description: Stop only what has this name, whether it runs or waits. The default is all of this account's.
        type: str
      restore_run:
        description: Stop or cancel only the run with this id, or with an id that begins this way.
        type: raw
      restore_forget:
        description: Paused servers to leave off, as the status playbook names them. See M(gpulease.core.gpu_lease).
        type: raw
      restore_remove_work:
        description: Also delete the work folder of O(restore_name), or of V(train), with all that jobs wrote there.
        type: bool
        default: false
      restore_state_dir: *state_dir
  yield:
    short_description: Give the host back for a time
    description: Interrupts this account's resumable runs, and brings back what they paused. They go on when the time
      is up, and no waiting run starts on their devices before that. Sets C(yield_result).
    options:
      gpulease_hosts: *hosts
      gpulease_result_file: *result_file
      yield_for:
        description: How long the host is given back. With V(0), an earlier yield ends now.
        type: raw
        default: 1h
      yield_name:
        description: Only the runs with this name. The default is all of this account's.
        type: str
      yield_run:
        description: Only the run with this id, or with an id that begins this way.
        type: raw
      yield_state_dir: *state_dir
  status:
    short_description: Show devices, leases and recent runs
    description: Sets C(status_result).
    options:
      gpulease_hosts: *hosts
      gpulease_result_file: *result_file
      status_devices: *devices
      status_state_dir: *state_dir
  train:
    short_description: Train on borrowed devices
    description: It also takes the variables of the train role.
    options:
      gpulease_hosts: *hosts
      gpulease_result_file: *result_file
