---
galaxy_info:
  author: gpulease contributors
  description: Run one job on borrowed devices
  license: GPL-3.0-or-later
  min_ansible_version: '2.16'
