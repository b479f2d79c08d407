---
# The variables are those of the role: ansible-doc -t role gpulease.core.train
- name: Train on borrowed devices
  hosts: "{{ gpulease_hosts | default('all', true) }}"
  gather_facts: false
  tasks:
    - name: Check the variables and the choice of hosts
      ansible.builtin.import_tasks: tasks/check_call.yml
      vars:
        _gpulease_playbook: train

    - name: Train
      ansible.builtin.import_role:
        name: gpulease.core.train
