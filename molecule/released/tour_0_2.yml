---
# Each module that release 0.2.0 has added, once.
- name: Use the newer modules
  hosts: all
  gather_facts: false
  tasks:
    - name: Upload
      gpulease.core.gpu_upload:
        src: "{{ playbook_dir }}/tests"
      register: uploaded

    - name: Set up
      gpulease.core.gpu_process:
        state: set_up
        upload: "{{ uploaded.upload }}"
        setup: echo ready
        command: touch out

    - name: Run in the work folder
      gpulease.core.gpu_process:
        upload: "{{ uploaded.upload }}"
        command: touch out
        fetch: out

    - name: Find the run
      gpulease.core.gpu_run_info:

    - name: Say what a fetch would bring
      gpulease.core.gpu_fetch:
      check_mode: true

    - name: Pause for work by hand
      gpulease.core.gpu_pause:
        lease: by-hand
        ttl: 5m

    - name: End that pause
      gpulease.core.gpu_lease:
        state: released
        lease: by-hand

    - name: Queue a run for later
      gpulease.core.gpu_queue:
        lease: later
        at: +9h
        resumable: true
        job:
          command: "true"

    - name: Yield
      gpulease.core.gpu_yield:
        duration: 1h

    - name: Cancel that run
      gpulease.core.gpu_lease:
        state: released
        all: true
