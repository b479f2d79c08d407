---
# Its variables are in meta/argument_specs.yml.
- name: Hold device memory
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  vars:
    _hold_state: "{{ hold_state | default('held', true) }}"
    _hold_size: "{{ hold_size | default('') }}"
    _hold_picks: "{{ _hold_state == 'held' and hold_pick | default('') not in ['', none] }}"
  module_defaults:
    group/gpulease.core.gpu:
      # The same name as the train playbook's, so that a run takes the memory over.
      lease: "{{ hold_name | default('train', true) }}"
      state_dir: "{{ hold_state_dir | default('') }}"
  tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: hold
      tags: always

    - name: Choose devices
      gpulease.core.gpu_lease:
        devices: "{{ hold_devices | default(omit) }}"
        pick:
          count: "{{ hold_pick }}"
          free: "{{ _hold_size }}"
          pause: false
        wait_timeout: "{{ hold_wait_timeout | default(0, true) }}"
        idle_timeout: 2m
      register: _hold_lease
      when: _hold_picks | bool

    - name: Use the devices
      block:
        - name: The memory is {{ _hold_state }}
          gpulease.core.gpu_hold:
            state: "{{ _hold_state }}"
            devices: "{{ _hold_lease.devices if _hold_picks | bool else hold_devices | default(omit) }}"
            token: "{{ _hold_lease.token | default(omit, true) }}"
            size: "{{ _hold_size }}"
            keep_free: "{{ hold_keep_free | default('') }}"
            lend: "{{ hold_lend | default('') }}"
            ttl: "{{ hold_ttl if hold_ttl | default('') not in ['', none] else omit }}"
            image: "{{ hold_image | default('') }}"
            engine: "{{ hold_engine | default('auto', true) }}"
          register: hold_result
      always:
        - name: End the lease with the hold
          gpulease.core.gpu_lease:
            state: released
            token: "{{ _hold_lease.token }}"
            keep_work: true
          when: _hold_lease.token | default('') != '' and not _hold_lease.attached

    - name: Summary
      gpulease.core.show:
        registered_as: hold_result
