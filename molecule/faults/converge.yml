---
- name: Prepare nothing, since the tests build their own hosts
  hosts: all
  gather_facts: false
  tasks: []
