---
# Its variables are in meta/argument_specs.yml.
- name: Clear stale device memory
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: clear
      tags: always

    - name: End stale holders
      gpulease.core.gpu_vram_clear:
        devices: "{{ clear_devices | default(omit) }}"
        need: "{{ clear_need | default('') }}"
        max_used: "{{ clear_max_used | default('') }}"
        scope: "{{ clear_scope | default('orphans', true) }}"
        targets: "{{ clear_targets | default([]) }}"
        protect: "{{ clear_protect | default([]) }}"
        grace: "{{ clear_grace if clear_grace | default('') not in ['', none] else omit }}"
        timeout: "{{ clear_timeout if clear_timeout | default('') not in ['', none] else omit }}"
        remove_containers: "{{ clear_remove_containers | default(false, true) }}"
        state_dir: "{{ clear_state_dir | default('') }}"
      register: clear_result

    - name: Summary
      gpulease.core.show:
        registered_as: clear_result
