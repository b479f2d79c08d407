---
argument_specs:
  main:
    short_description: Borrow devices for your own tasks, and give them back
    description:
      - Books the devices, ends leftover processes if asked, pauses LLM servers, runs your tasks, and always restores.
      - Leaves the receipt in C(borrow_result.receipt), and publishes it with C(set_stats) under
        C(gpulease_receipts), keyed by host.
    author: gpulease contributors (@gpulease)
    version_added: 0.1.0
    options:
      borrow_tasks:
        description: The file of tasks to run with the devices, as a path from the playbook's folder or C(~/).
          They can use C(borrow_token) and C(borrow_device_ids).
        type: str
        required: true
      borrow_name:
        description: The name of the lease, which is this booking of the devices.
        type: str
        default: borrow
      borrow_devices:
        description:
          - Indexes, UUIDs or PCI addresses; V(all); or V(cpu).
          - The default is all accelerators, but for a small integrated GPU beside a card.
        type: raw
      borrow_need:
        description: The memory to free on each device, such as V(48GiB). Without it, every LLM server that holds
          memory there is paused.
        type: raw
      borrow_pick:
        description: Choose this many devices that have room, preferring those that nobody uses.
        type: raw
      borrow_wait_timeout:
        description: How long to wait for devices that are taken.
        type: raw
        default: 0
      borrow_pause:
        description: Whether to pause LLM servers.
        type: bool
        default: true
      borrow_servers:
        description: The servers, units, containers or processes that may be paused. Include V(auto) for every
          recognised LLM server, which is the default. See M(gpulease.core.llm_pause).
        type: raw
      borrow_protect:
        description: What must be neither paused nor cleared.
        type: raw
      borrow_method:
        description: How to pause, V(auto), V(unload) or V(stop).
        type: str
        default: auto
      borrow_exclusive:
        description: Also pause idle servers, which could load a model in the meantime.
        type: bool
        default: false
      borrow_drain_timeout:
        description: How long requests in flight may take to finish. The default is that of M(gpulease.core.llm_pause).
        type: raw
      borrow_health_timeout:
        description: How long a restored server may take to answer. The default is that of M(gpulease.core.llm_pause).
        type: raw
      borrow_clear:
        description: First end the processes that killed jobs left on the devices. That cannot be undone.
        type: bool
        default: false
      borrow_clear_scope:
        description: Whose processes may be cleared, V(orphans), V(user), V(all) or only V(targets).
        type: str
        default: orphans
      borrow_clear_targets:
        description: More to clear, by process pattern or container name.
        type: raw
      borrow_clear_grace:
        description: How long what is cleared has between SIGTERM and SIGKILL.
        type: raw
        default: 60s
      borrow_clear_remove_containers:
        description: Remove the containers that clearing stops, so that their names can be used again.
        type: bool
        default: false
      borrow_record:
        description: Whether to record the devices' usage, for the summary and for reports.
        type: bool
        default: true
      borrow_idle_timeout:
        description: The host gives the devices back after this long without use, or V(never).
        type: raw
        default: 1h
      borrow_ttl:
        description: The host gives the devices back after this long, and stops a job that is still running.
        type: raw
      borrow_state_dir:
        description: The folder on the host for records, receipts and logs.
        type: str
      borrow_keep_work:
        description: If the tasks leave a job or hold running, have the host release the lease when that ends.
        type: bool
        default: false
      borrow_job:
        description: Any text that identifies this work. A second run with the same name and text shares the lease.
          Without it, a second run fails with C(busy).
        type: str
    examples: |
      - name: Benchmark with 40 GiB free
        ansible.builtin.include_role:
          name: gpulease.core.borrow
        vars:
          borrow_need: 40GiB
          borrow_tasks: tasks/benchmark.yml
