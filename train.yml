---
- name: Train on borrowed devices
  ansible.builtin.import_playbook: gpulease.core.train
