---
- name: Wait for a host to join
  ansible.builtin.set_fact:
    __monitor_joined: >-
      {{ query('gpulease.core.joined_hosts', gpulease_hosts | default('all'),
               known=dict(__monitor_nodes | zip(__monitor_nodes.values() | map(attribute='id'))),
               timeout=monitor_join_timeout | string or '60s') }}

- name: Read the inventory again
  ansible.builtin.meta: refresh_inventory

# One that failed gets another try, since a node can join its cluster before it accepts SSH.
- name: Start their recorders
  ansible.builtin.import_tasks: start.yml
  vars:
    __monitor_targets: "{{ (__monitor_joined + __monitor_failed) | unique | select('in', groups.all) | list }}"

- name: Go on
  ansible.builtin.include_tasks: round.yml
  when:
    - __monitor_joined | length > 0
    - __monitor_covered | length < monitor_expect_hosts | int
