---
argument_specs:
  main:
    short_description: Record a fleet's GPU usage, fetch the data and write a report
    description:
      - Runs M(gpulease.core.gpu_monitor) on each host, and writes one HTML report on the controller.
      - A host that fails or cannot be reached is named, and does not hold up the others.
      - Every variable takes a string, as a survey gives it; an empty one means the default. No facts are needed.
    author: gpulease contributors (@gpulease)
    options:
      monitor_state:
        description:
          - V(started) starts the recorders.
          - V(stopped) stops them, fetches the data and writes the report.
          - V(reported) fetches and reports, and leaves them as they are.
        type: str
        choices: [started, stopped, reported, ""]
        default: started
      monitor_devices:
        description: The devices to record.
        type: raw
        default: all
      monitor_interval:
        description: The time between samples.
        type: raw
        default: 1s
      monitor_ttl:
        description: The recorders stop by themselves after this long, or V(never).
        type: raw
        default: 24h
      monitor_dest:
        description: A folder on the hosts for the files, which they may share. It may begin with C(~/). By default,
          the lease's folder.
        type: str
        default: ""
      monitor_format:
        description: V(dmon) also writes the columns of C(nvidia-smi dmon -s u -o T).
        type: str
        choices: [csv, dmon, ""]
        default: csv
      monitor_max_size:
        description: The most that a file may take.
        type: raw
        default: 16MiB
      monitor_lease:
        description:
          - A name for this recording, to tell it from others on the same hosts.
          - With O(monitor_source=borrow), the name of the borrow's lease; by default, any.
        type: str
        default: ""
      monitor_state_dir:
        description: The folder on the hosts that holds the leases, if it is not the default. It may begin with C(~/).
        type: str
        default: ""
      monitor_source:
        description:
          - What to report on. V(monitor) is this role's recording, and V(borrow) is what a borrow recorded.
            V(any) is the newest of both.
          - Or a folder of usage files on the host, such as shared storage. Its path begins with C(/) or C(~/).
        type: str
        default: monitor
      monitor_runs:
        description: How many of each host's newest runs to report on.
        type: raw
        default: 1
      monitor_output:
        description: The folder on the controller for C(report.html) and the data, from where Ansible was started.
        type: str
        default: gpu-usage
      monitor_fetch:
        description: Whether to copy the data files to the controller. The report does not need them.
        type: raw
        default: true
      monitor_title:
        description: The report's heading.
        type: str
        default: GPU usage
      monitor_strict:
        description: Whether a host that could not be recorded or read fails, once the others are done.
        type: raw
        default: true
    examples: |
      - name: Record a fleet while something else runs
        hosts: gpu
        gather_facts: false
        tasks:
          - name: Start recording
            ansible.builtin.include_role:
              name: gpulease.core.monitor
          - name: Run the benchmark
            ansible.builtin.command: /opt/benchmark/run
          - name: Stop, and write gpu-usage/report.html
            ansible.builtin.include_role:
              name: gpulease.core.monitor
            vars:
              monitor_state: stopped
  follow:
    short_description: Start recorders on hosts as they join a dynamic inventory
    description:
      - Run it on C(localhost). It takes the recording variables of the main entry point, and counts the hosts that
        were started there. It follows the pattern in C(gpulease_hosts), by default C(all).
      - It fails if a host could not be recorded, or if none was.
    author: gpulease contributors (@gpulease)
    options:
      monitor_expect_hosts:
        description: It ends once this many hosts are being recorded.
        type: raw
        default: 0
      monitor_join_timeout:
        description: It also ends when no host has joined for this long.
        type: raw
        default: 60s
    examples: |
      - name: Record a cluster's nodes as they come up
        hosts: localhost
        gather_facts: false
        tasks:
          - name: Follow the inventory
            ansible.builtin.include_role:
              name: gpulease.core.monitor
              tasks_from: follow
            vars:
              monitor_expect_hosts: 8
