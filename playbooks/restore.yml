---
# Stops this account's jobs and holds, cancels its waiting runs, and brings back what they paused.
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

    - name: Refuse to guess whose work folder is meant
      gpulease.core.fail_with:
        reason: bad_argument
        msg: "restore_remove_work: it takes a name, not a run's id. Give restore_name."
      when: restore_run | default('') not in ['', none] and restore_remove_work | default(false, true) | bool

    - name: Release
      gpulease.core.gpu_lease:
        state: released
        lease: "{{ restore_name | default(omit, true) }}"
        run: "{{ restore_run | default(omit, true) }}"
        all: "{{ not restore_name | default('') and not restore_run | default('') }}"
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
