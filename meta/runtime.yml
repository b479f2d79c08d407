---
requires_ansible: ">=2.16.0"
action_groups:
  gpu:
    - gpu_container
    - gpu_fetch
    - gpu_hold
    - gpu_info
    - gpu_lease
    - gpu_monitor
    - gpu_pause
    - gpu_process
    - gpu_queue
    - gpu_run_info
    - gpu_upload
    - gpu_usage_info
    - gpu_vram_clear
    - gpu_yield
    - llm_pause
