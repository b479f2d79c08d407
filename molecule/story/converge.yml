---
- name: Borrow an idle host
  ansible.builtin.import_playbook: gpulease.core.train
  vars:
    train_name: converge
    train_command: simgpu hold 0=1G --seconds 0
