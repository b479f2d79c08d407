---
- name: Start a recorder through the role
  hosts: all
  gather_facts: false
  tasks:
    - name: Start it
      ansible.builtin.include_role:
        name: gpulease.core.monitor
      vars:
        monitor_lease: converged
