---
# The tests build their own hosts: see tests/lab/faults.
platforms: []
