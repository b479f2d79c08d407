---
# Each test boots a host of its own, on which no later code has run.
platforms: []
scenario:
  test_sequence: [verify]
