---
# Another run had the work folder when this one began, or has changed it since. With the lease, it is ours.
- name: Put the uploaded code in place
  gpulease.core.gpu_upload:
    state: applied
    upload: "{{ _train_upload_id }}"
  when: _train_upload_id != ''

# Not an import: ansible-core 2.16 cannot resolve one under an include whose path depends on the host.
- name: Get the job ready
  ansible.builtin.include_tasks: "{{ _train_tasks }}/ready.yml"
