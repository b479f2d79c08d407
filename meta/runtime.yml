---
requires_ansible: ">=2.16.0"
action_groups:
  gpu:
    - gpu_container
    - gpu_hold
    - gpu_info
    - gpu_lease
    - gpu_monitor
    - gpu_process
    - gpu_usage_info
    - gpu_vram_clear
    - llm_pause
