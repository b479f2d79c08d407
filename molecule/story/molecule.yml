---
platforms:
  - name: gpu1
    profile: strix-halo
    read_only: true
