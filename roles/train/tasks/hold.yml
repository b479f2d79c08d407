---
- name: Hold the memory between runs
  gpulease.core.gpu_hold:
    lease: "{{ train_name }}"
    state_dir: "{{ train_state_dir }}"
    devices: "{{ train_devices | default(omit) if _train_rehearsal else borrow_device_ids }}"
    size: "{{ train_hold_size or train_need or omit }}"
    keep_free: "{{ omit if train_hold_size or train_need else '1GiB' }}"
    image: "{{ train_hold_image or omit }}"
    ttl: "{{ train_hold_after }}"
    after_job: true
  # The rehearsal finds a missing library or a bad value before anything is paused. Room is made only later.
  check_mode: "{{ _train_rehearsal }}"
  register: _train_hold
  changed_when: _train_hold is changed and not _train_rehearsal
  failed_when:
    - _train_hold is failed
    - not (_train_rehearsal and _train_hold.reason | default('') in ['busy', 'blocked', 'not_enough_memory'])
