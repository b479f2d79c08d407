---
# Its variables are in meta/argument_specs.yml.
- name: Free devices for work by hand
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: pause
      tags: always

    - name: Claim the devices, and pause LLM servers
      gpulease.core.gpu_pause:
        lease: "{{ pause_name | default('pause', true) }}"
        devices: "{{ pause_devices | default(omit) }}"
        pick: "{{ pause_pick | default('') }}"
        need: "{{ pause_need | default('') }}"
        ttl: "{{ pause_ttl | default('') }}"
        wait_timeout: "{{ pause_wait_timeout | default(0, true) }}"
        servers: "{{ pause_servers | default(omit, true) }}"
        protect: "{{ pause_protect | default(omit, true) }}"
        method: "{{ pause_method | default('auto', true) }}"
        exclusive: "{{ pause_exclusive | default(false, true) }}"
        drain_timeout: "{{ pause_drain_timeout if pause_drain_timeout | default('') not in ['', none] else omit }}"
        health_timeout: "{{ pause_health_timeout | default(omit, true) }}"
        state_dir: "{{ pause_state_dir | default('') }}"
      register: pause_result

    - name: Summary
      gpulease.core.show:
        registered_as: pause_result
        of_play: "{{ ansible_play_hosts_all | length == 1 }}"  # without the host's name, its lines can be pasted
