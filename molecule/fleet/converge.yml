---
- name: Give every host an LLM that fills its GPU
  hosts: all
  gather_facts: false
  tasks:
    - name: Start it as a user unit
      ansible.builtin.command: >-
        systemd-run --user --unit=llm
        --setenv=LD_PRELOAD=/opt/lab/sim-build/libsimgpu-preload.so --setenv=SIMGPU_MEMORY=0=70G
        llama-server -m /opt/lab/models/tiny.gguf -t 1 -c 512 --offline --port 8080
      changed_when: true
