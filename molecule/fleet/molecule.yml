---
platforms:
  - name: gpu1
    profile: nvidia-1
  - name: gpu2
    profile: nvidia-1
  - name: gpu3
    profile: nvidia-1
