---
- name: Check the number of hosts
  gpulease.core.fail_with:
    reason: bad_argument
    msg: "monitor_expect_hosts: '{{ monitor_expect_hosts }}' is not a whole number above zero."
  when: monitor_expect_hosts | string | trim is not match('0*[1-9][0-9]*$')

- name: Begin with the hosts that were there
  ansible.builtin.set_fact:
    __monitor_nodes: >-
      {{ groups.all | map('extract', hostvars) | selectattr('__monitor_nodes', 'defined')
         | map(attribute='__monitor_nodes') | list | combine }}

- name: Follow the inventory
  ansible.builtin.include_tasks: round.yml
  when: __monitor_covered | length < monitor_expect_hosts | int

- name: Count the hosts
  ansible.builtin.import_tasks: count.yml
  vars:
    __monitor_counted: ["{{ inventory_hostname }}"]
    __monitor_expected: "{{ monitor_expect_hosts }}"

- name: Require every host
  gpulease.core.fail_with:
    reason: "{{ __monitor_nodes[__monitor_failed[0]].reason if __monitor_failed else 'unreachable' }}"
    msg: "{{ 'Not recorded: ' ~ __monitor_failed | join(', ') if __monitor_failed else 'No host joined.' }}"
  when:
    - __monitor_failed | length > 0 or __monitor_covered | length == 0
    - __monitor_strict | bool
