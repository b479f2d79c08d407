---
# Each host takes name, profile, read_only and shared. The rest is in .config/molecule/config.yml.
platforms:
  - name: gpu1
