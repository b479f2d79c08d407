---
# Another run had the work folder when this one began, or has changed it since. With the lease, it is ours.
- name: Put the uploaded code in place
  gpulease.core.gpu_upload:
    state: applied
    upload: "{{ _train_upload_id }}"
  when: _train_upload_id != ''

- name: Get the job ready
  ansible.builtin.import_tasks: ready.yml
