---
# Stops the jobs and holds of this account's leases, and brings back what they paused.
# Its variables are in meta/argument_specs.yml.
- name: Give the host back
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the variables
      ansible.builtin.import_tasks: tasks/check_call.yml
      vars:
        _gpulease_playbook: restore

    - name: Release
      gpulease.core.gpu_lease:
        state: released
        lease: "{{ restore_name | default(omit, true) }}"
        all: "{{ not restore_name | default('') }}"
        forget: "{{ restore_forget | default(omit) }}"
        state_dir: "{{ restore_state_dir | default(omit) }}"
      register: restore_result

    - name: Summary
      ansible.builtin.debug:
        msg: "{{ restore_result.summary }}"
