---
# Its variables are in meta/argument_specs.yml.
- name: Show devices, leases and recent runs
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: status
        changes_hosts: false
      tags: always

    - name: Look at the host
      gpulease.core.gpu_info:
        devices: "{{ status_devices | default(omit) }}"
        state_dir: "{{ status_state_dir | default(omit) }}"
      register: status_result

    - name: Status
      gpulease.core.show:
        registered_as: status_result
