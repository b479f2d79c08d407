---
# With the collection installed: ansible-playbook -i INVENTORY fleet.yml -e train_command='python3 /srv/train.py'
# Each host of the group `gpu` is checked, and then trains by itself. Usage ends up in gpu-usage/report.html.
- name: Check and train on every GPU host, and report on the usage
  hosts: gpu
  gather_facts: false
  tasks:
    - name: Start recording
      ansible.builtin.include_role:
        name: gpulease.core.monitor

    - name: Work
      block:
        - name: Run tasks of your own on borrowed devices
          ansible.builtin.include_role:
            name: gpulease.core.borrow
          vars:
            borrow_need: 8GiB
            borrow_tasks: tasks/smoke_test.yml

        - name: Train
          ansible.builtin.include_role:
            name: gpulease.core.train
          vars:
            train_need: 48GiB
            train_max_time: 8h
      always:
        - name: Stop recording, and write the report
          ansible.builtin.include_role:
            name: gpulease.core.monitor
          vars:
            monitor_state: stopped
