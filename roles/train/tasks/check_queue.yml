---
# Before the upload and the setup, which can take long.
- name: Refuse what only a controller can see to
  gpulease.core.fail_with:
    reason: bad_argument
    msg: >-
      train_queue, train_at, train_window, train_resumable and train_notify leave the run with each host, so they cannot
      be combined with {{ 'train_distributed' if train_distributed | bool else 'train_on_disconnect=stop' }}.
  when: train_distributed | bool or train_on_disconnect not in ['', none, 'continue']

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
