---
# Each module once, with what every release takes. Results are compared by the task's name.
- name: Use every module
  hosts: all
  gather_facts: false
  tasks:
    - name: Leave an orphan
      ansible.builtin.command: simgpu hold 0=2G --detach
      changed_when: true

    - name: Clear
      gpulease.core.gpu_vram_clear:
        scope: user
        need: 18G

    - name: Acquire
      gpulease.core.gpu_lease:
      register: borrowed

    - name: Use the lease
      module_defaults:
        group/gpulease.core.gpu:
          token: "{{ borrowed.token }}"
      block:
        - name: Pause one server
          gpulease.core.llm_pause:
            servers: llm.service

        - name: Restore it
          gpulease.core.llm_pause:
            state: restored

        - name: Pause both
          gpulease.core.llm_pause:

        - name: Run a container
          gpulease.core.gpu_container:
            image: localhost/busybox
            command: echo contained

        - name: Run a process
          gpulease.core.gpu_process:
            command: simgpu hold @0=20G -- sh -c 'echo working; sleep 2'

        - name: Hold
          gpulease.core.gpu_hold:
            size: 10G

        - name: Look at the open lease
          gpulease.core.gpu_info:

        - name: Release
          gpulease.core.gpu_lease:
            state: released

    - name: Start a recorder
      gpulease.core.gpu_monitor:

    - name: Stop the recorder
      gpulease.core.gpu_monitor:
        state: stopped

    - name: Look at the receipts
      gpulease.core.gpu_info:

    - name: Read the usage
      gpulease.core.gpu_usage_info:
        last: 2
