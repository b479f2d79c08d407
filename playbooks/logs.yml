---
# Its variables are in meta/argument_specs.yml.
- name: Show or save a run's log
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: logs
        changes_hosts: false
      tags: always

    - name: Read the log
      gpulease.core.gpu_run_info:
        run: "{{ logs_run | default(omit) }}"
        lease: "{{ logs_name | default(omit) }}"
        log: true
        lines: "{{ logs_lines | default(omit) }}"
        dest: "{{ logs_dest | default(omit, true) }}"
        state_dir: "{{ logs_state_dir | default(omit) }}"
      register: logs_result

    - name: Summary
      gpulease.core.show:
        registered_as: logs_result
      when: logs_result.dest is defined
