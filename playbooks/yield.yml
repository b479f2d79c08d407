---
# Its variables are in meta/argument_specs.yml.
- name: Give the host back for a time
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: yield
      tags: always

    - name: Interrupt the resumable runs
      gpulease.core.gpu_yield:
        duration: "{{ yield_for if yield_for | default('') not in ['', none] else omit }}"
        lease: "{{ yield_name | default(omit, true) }}"
        run: "{{ yield_run | default(omit, true) }}"
        state_dir: "{{ yield_state_dir | default(omit) }}"
      register: yield_result

    - name: Summary
      gpulease.core.show:
        registered_as: yield_result
