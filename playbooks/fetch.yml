---
# Brings a run's results to DEST/HOST/NAME/, while it runs or afterwards.
# Its variables are in meta/argument_specs.yml.
- name: Bring results back
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: fetch
        changes_hosts: false
      tags: always

    - name: Fetch
      gpulease.core.gpu_fetch:
        lease: "{{ fetch_name | default(omit, true) }}"
        job_id: "{{ fetch_run | default(omit, true) }}"
        paths: "{{ fetch_paths | default(omit) }}"
        dest: "{{ fetch_dest | default(omit) }}"
        state_dir: "{{ fetch_state_dir | default(omit) }}"
      register: fetch_result

    - name: Summary
      gpulease.core.show:
        registered_as: fetch_result
