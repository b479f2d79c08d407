---
# Starts the hosts in __monitor_targets: this one, or others on their behalf and with their own variables.
# A failure is only noted, so that one host does not keep the others from being started or counted.
- name: Start the recorder
  gpulease.core.gpu_monitor:
    devices: "{{ 'all' if __monitor_devices in ['', none] else __monitor_devices }}"
    interval: "{{ hostvars[__monitor_other].monitor_interval | default(monitor_interval) | string or '1s' }}"
    ttl: "{{ hostvars[__monitor_other].monitor_ttl | default(monitor_ttl) | string or '24h' }}"
    dest: "{{ hostvars[__monitor_other].monitor_dest | default(monitor_dest) }}"
    format: "{{ hostvars[__monitor_other].monitor_format | default(monitor_format) or 'csv' }}"
    max_size: "{{ hostvars[__monitor_other].monitor_max_size | default(monitor_max_size) }}"
    lease: "{{ hostvars[__monitor_other].monitor_lease | default(monitor_lease) or 'default' }}"
    state_dir: "{{ hostvars[__monitor_other].monitor_state_dir | default(monitor_state_dir) or omit }}"
    address: "{{ hostvars[__monitor_host].ray_node_ip | default('') }}"
  loop: "{{ __monitor_targets }}"
  loop_control:
    loop_var: __monitor_host
  delegate_to: "{{ __monitor_host }}"
  register: __monitor_started
  failed_when: false
  ignore_errors: true
  ignore_unreachable: true
  vars:
    __monitor_other: "{{ '' if __monitor_host == inventory_hostname else __monitor_host }}"
    __monitor_devices: "{{ hostvars[__monitor_other].monitor_devices | default(monitor_devices) }}"

- name: Note the outcome
  ansible.builtin.set_fact:
    __monitor_nodes: "{{ __monitor_nodes | default({}) | combine({__monitor_one.__monitor_host: __monitor_node}) }}"
  loop: "{{ __monitor_started.results }}"
  loop_control:
    loop_var: __monitor_one
    label: "{{ __monitor_one.__monitor_host }}"
  vars:
    __monitor_node:
      id: "{{ hostvars[__monitor_one.__monitor_host].ray_node_id | default('') }}"
      msg: "{{ __monitor_one.msg | default('') }}"
      reason: >-
        {{ 'unreachable' if __monitor_one is unreachable
           else __monitor_one.reason | default('task_failed' if __monitor_one.msg is defined else '') }}
