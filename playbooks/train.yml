---
# The variables are those of the role: ansible-doc -t role gpulease.core.train
- name: Train on borrowed devices
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the call
      gpulease.core.check_call:
        playbook: train
      tags: always

    - name: Train
      ansible.builtin.import_role:
        name: gpulease.core.train
        rolespec_validate: false  # the first task has done that
