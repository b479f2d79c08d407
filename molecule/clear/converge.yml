---
- name: Clear a host that is already clean
  hosts: all
  gather_facts: false
  tasks:
    - name: Clear
      gpulease.core.gpu_vram_clear:
