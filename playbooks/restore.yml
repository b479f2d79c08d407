---
# Stops the jobs and holds of this account's leases, and brings back what they paused.
# Its variables are in meta/argument_specs.yml.
- name: Give the host back
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: restore
        changes_hosts: false
      tags: always

    - name: Release
      gpulease.core.gpu_lease:
        state: released
        lease: "{{ restore_name | default(omit, true) }}"
        all: "{{ not restore_name | default('') }}"
        forget: "{{ restore_forget | default(omit) }}"
        state_dir: "{{ restore_state_dir | default(omit) }}"
      register: restore_result

    - name: Summary
      gpulease.core.show:
        registered_as: restore_result

    - name: Remove the work folder
      gpulease.core.gpu_upload:
        state: absent
        lease: "{{ restore_name | default('') or 'train' }}"
        state_dir: "{{ restore_state_dir | default(omit) }}"
      when: restore_remove_work | default(false, true) | bool
