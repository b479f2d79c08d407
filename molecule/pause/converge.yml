---
- name: Pause nothing on a host with no servers
  hosts: all
  gather_facts: false
  tasks:
    - name: Ask for memory that is free
      gpulease.core.llm_pause:
        need: 1GiB
