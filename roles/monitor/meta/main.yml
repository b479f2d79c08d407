---
galaxy_info:
  author: gpulease contributors
  description: Record a fleet's GPU usage, fetch the data and write a report
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: GenericLinux
      versions: [all]
dependencies: []
