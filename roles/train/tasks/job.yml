---
# Runs inside the borrow role, which gives every module the lease's token.
- name: Hold the memory between runs
  ansible.builtin.include_tasks: "{{ _train_tasks }}/hold.yml"
  vars:
    _train_rehearsal: false
  when: _train_holds and not borrow_job_id and not ansible_check_mode

- name: Require every host to be borrowed
  ansible.builtin.include_tasks: "{{ _train_tasks }}/everyone.yml"
  when: _train_together

- name: Run the job
  ansible.builtin.include_tasks: "{{ _train_runtime }}"

- name: Wait with the other hosts
  ansible.builtin.include_tasks: "{{ _train_tasks }}/together.yml"
  when: _train_start_first and not ansible_check_mode
