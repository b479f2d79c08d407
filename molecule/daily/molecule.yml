---
# Each test boots the host that it needs.
platforms: []
scenario:
  test_sequence: [verify]
