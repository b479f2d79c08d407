---
- name: Start
  when: __monitor_state == 'started'
  block:
    - name: Start this host's recorder
      ansible.builtin.import_tasks: start.yml
      vars:
        __monitor_targets: ["{{ inventory_hostname }}"]

    - name: Count the hosts
      ansible.builtin.import_tasks: count.yml
      when: not __monitor_follows | default(false)
      vars:
        __monitor_counted: "{{ ansible_play_hosts_all }}"

    - name: Require every host
      gpulease.core.fail_with:
        reason: "{{ __monitor_nodes[inventory_hostname].reason }}"
        msg: "{{ __monitor_nodes[inventory_hostname].msg }}"
      when:
        - __monitor_nodes[inventory_hostname].msg | length > 0
        - __monitor_strict | bool
        - not __monitor_follows | default(false)

- name: Stop or report
  ansible.builtin.include_tasks: report.yml
  when: __monitor_state != 'started'
