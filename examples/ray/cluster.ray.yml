---
# ansible-playbook -i cluster.ray.yml gpulease.core.monitor -e monitor_expect_hosts=8
# The token comes from RAY_AUTH_TOKEN or ~/.ray/auth_token.
plugin: gpulease.core.ray
url: http://head.example.org:8265
compose:
  ansible_user: "'ubuntu'"
keyed_groups:
  - key: ray_labels['ray.io/accelerator-type'] | default('unknown')
    prefix: accelerator
