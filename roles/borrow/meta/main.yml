---
galaxy_info:
  author: gpulease contributors
  description: Borrow devices for your own tasks, and give them back
  license: GPL-3.0-or-later
  min_ansible_version: '2.16'
