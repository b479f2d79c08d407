---
# Each test boots the host that it needs.
platforms: []
