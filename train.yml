---
- name: Train on borrowed devices
  import_playbook: gpulease.core.train  # noqa: fqcn[action-core] (AWX looks for the short name)
