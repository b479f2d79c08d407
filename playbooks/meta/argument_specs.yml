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
        description: More holders to end, by process pattern or container name.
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
  hold:
    short_description: Hold device memory
    description: See M(gpulease.core.gpu_hold) for the values. Sets C(hold_result).
    options:
      gpulease_hosts: *hosts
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
        description: The lease's name. A run of the train playbook with the same name takes the memory over.
        type: str
        default: train
      hold_state_dir: *state_dir
  monitor:
    short_description: Record GPU usage, or report on it
    description: It also takes the variables of the monitor role.
    options:
      gpulease_hosts: *hosts
  restore:
    short_description: Give the host back
    description: Stops the jobs and holds of this account's leases, and brings back what they paused.
      Sets C(restore_result).
    options:
      gpulease_hosts: *hosts
      restore_name:
        description: The one lease to release. The default is all of them.
        type: str
      restore_forget:
        description: The steps to give up on. See M(gpulease.core.gpu_lease).
        type: raw
      restore_state_dir: *state_dir
  status:
    short_description: Show devices, leases and the last job
    description: Sets C(status_result).
    options:
      gpulease_hosts: *hosts
      status_devices: *devices
      status_state_dir: *state_dir
  train:
    short_description: Train on borrowed devices
    description: It also takes the variables of the train role.
    options:
      gpulease_hosts: *hosts
