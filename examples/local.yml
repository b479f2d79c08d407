---
# What `make train` runs: a real borrow of this machine's own memory.
train_devices: cpu
train_need: 64MiB
train_chdir: "{{ ansible_config_file | dirname }}"
train_command: ["{{ ansible_playbook_python }}", examples/tiny_train.py]
