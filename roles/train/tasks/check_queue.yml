---
# Before the upload and the setup, which can take long.
- name: Refuse a distributed run
  gpulease.core.fail_with:
    reason: bad_argument
    msg: >-
      train_queue, train_at, train_window, train_resumable and train_notify leave the run with each host, so they cannot
      be combined with train_distributed, which needs the controller to keep its hosts in step.
  when: train_distributed | bool

- name: Say that it goes on without the controller
  gpulease.core.show:
    msg: The host looks after this run, so train_on_disconnect does not apply. Stop it with the restore playbook.
    answer: false
  when: train_on_disconnect not in ['', none, 'continue'] and train_wait | bool

- name: Check the times, and that the wait survives a logout
  gpulease.core.gpu_queue:
    state: checked
    lease: "{{ train_name }}"
    state_dir: "{{ train_state_dir }}"
    at: "{{ train_at }}"
    window: "{{ train_window }}"
    notify: "{{ train_notify }}"
    job:
      grace: "{{ train_grace }}"
