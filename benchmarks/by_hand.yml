---
# The playbook that one would write without this collection.
- name: Train, the usual way
  hosts: all
  gather_facts: false
  tasks:
    - name: Borrow the GPU
      block:
        - name: Stop the LLM
          ansible.builtin.systemd_service:
            name: llm
            scope: user
            state: stopped

        - name: Run the job
          containers.podman.podman_container:
            name: by-hand
            image: "{{ train_image }}"
            command: "{{ train_command }}"
            device: [/dev/kfd, /dev/dri]
            group_add: keep-groups
            volumes: "{{ train_volumes }}"
            detach: false
            rm: true

      always:
        - name: Start the LLM
          ansible.builtin.systemd_service:
            name: llm
            scope: user
            state: started

        - name: Wait until it answers
          ansible.builtin.uri:
            url: http://localhost:8080/health
          register: health
          until: health.status == 200
          retries: 30
          delay: 1
