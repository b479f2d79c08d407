---
platforms:
  - name: gpu1
    profile: nvidia-2
