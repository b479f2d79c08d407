---
# ansible-playbook gpulease.core.monitor                             starts recording
# ansible-playbook gpulease.core.monitor -e monitor_state=stopped    stops, and writes gpu-usage/report.html
- name: Record GPU usage, or report on it
  hosts: "{{ gpulease_hosts | default('all') }}"
  gather_facts: false
  vars: &following
    __monitor_follows: >-
      {{ monitor_expect_hosts | default(0) | string | trim not in ['', '0']
         and monitor_state | default('') in ['', 'started'] }}
  pre_tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: monitor
        changes_hosts: false
      tags: always
  roles:
    - gpulease.core.monitor

- name: Record hosts as they join
  hosts: localhost
  gather_facts: false
  vars: *following
  tasks:
    - name: Follow the inventory
      ansible.builtin.include_role:
        name: gpulease.core.monitor
        tasks_from: follow
      when: __monitor_follows
