---
- name: Nothing to prepare
  hosts: all
  gather_facts: false
  tasks: []
