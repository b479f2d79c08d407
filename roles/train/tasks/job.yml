---
# Runs inside the borrow role, which gives every module the lease's token.
- name: Hold the memory between runs
  gpulease.core.gpu_hold:
    devices: "{{ borrow_device_ids }}"
    size: "{{ _train_hold_size or omit }}"
    keep_free: "{{ '1GiB' if _train_holds_after and not _train_hold_size else omit }}"
    lend: "{{ train_hold_lend }}"
    image: "{{ train_hold_image or omit }}"
    ttl: "{{ train_hold_after if _train_holds_after else '1s' }}"
    after_job: true
  when: _train_holds and not borrow_job_id and not ansible_check_mode

- name: Require every host to be borrowed
  ansible.builtin.include_tasks: "{{ _train_tasks }}/roll_call.yml"
  when: train_distributed | bool

- name: Run the job
  ansible.builtin.include_tasks: "{{ _train_runtime }}"

- name: Wait with the other hosts
  ansible.builtin.include_tasks: "{{ _train_tasks }}/wait.yml"
  when: _train_outcome == 'running' and (train_wait | bool or train_distributed | bool)
