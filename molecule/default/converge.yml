---
- name: Give alice a service
  hosts: all
  gather_facts: false
  tasks:
    - name: Start a transient user unit
      ansible.builtin.command: systemd-run --user --unit=converged sleep infinity
      changed_when: true
