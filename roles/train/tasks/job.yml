---
# Runs inside the borrow role, which gives every module the lease's token.
- name: Hold the memory between runs
  gpulease.core.gpu_hold:
    size: "{{ train_hold_size or train_need or omit }}"
    keep_free: "{{ omit if train_hold_size or train_need else '1GiB' }}"
    image: "{{ train_hold_image or omit }}"
    devices: "{{ borrow_device_ids }}"
    ttl: "{{ train_hold_after }}"
    after_job: true
  when: train_hold_after not in ['', none] and not borrow_job_id and not ansible_check_mode

- name: Require every host to be borrowed
  ansible.builtin.include_tasks: everyone.yml
  when: _train_together

- name: Run the job
  ansible.builtin.include_tasks: "{{ _train_runtime }}"
  vars:
    _train_state: "{{ 'finished' if train_wait | bool and not _train_start_first else 'started' }}"

- name: Wait with the other hosts
  ansible.builtin.include_tasks: together.yml
  when: _train_start_first and not ansible_check_mode
