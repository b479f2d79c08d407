---
# Its variables are in meta/argument_specs.yml.
- name: Show devices, leases and the last job
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Look at the host
      gpulease.core.gpu_info:
        devices: "{{ status_devices | default(omit) }}"
        state_dir: "{{ status_state_dir | default(omit) }}"
      register: status_result

    - name: Status
      ansible.builtin.debug:
        msg: "{{ status_result.summary }}"
