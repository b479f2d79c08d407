---
ancestor: null
releases:
  0.1.0:
    release_date: "2026-12-25"
    changes:
      release_summary: The first release.
  0.2.0:
    release_date: "2026-12-26"
    changes:
      release_summary: One command uploads your code, sets it up, trains and fetches the results. A server is paused
        through its owner and watched while it is paused, and the host is audited afterwards.
      major_changes:
        - The command ``gpulease``, which pip, pipx or uv installs with the collection inside.
        - train - ``train_upload``, ``train_setup`` and ``train_fetch``, with a work folder that lasts on the host. The
          modules behind them are ``gpu_upload`` and ``gpu_fetch``.
        - The playbooks ``attach``, ``logs``, ``fetch`` and ``pause``, and the modules ``gpu_run_info`` and
          ``gpu_pause``.
        - train - ``train_queue``, ``train_at``, ``train_window``, ``train_resumable`` and ``train_notify`` leave a run
          with the host. The playbook ``yield`` interrupts it for a time. The modules are ``gpu_queue`` and
          ``gpu_yield``.
        - The stdout callback ``gpulease.core.brief``, and ``gpulease_result_file`` for every playbook.
      minor_changes:
        - Summaries and failures are printed as lines, once, with any Ansible settings, and are live into a pipe.
          Ctrl-C says how the job stands, and how to attach or stop.
        - status - tables with users, deadlines, recent runs and work folders. ``gpu_info`` returns ``runs``.
        - train - a run says whether it starts a job or follows one, and how the last unseen run ended.
        - A variable such as ``train_gpus`` gets a warning with the likely name.
        - Paths on the host can begin with ``~/``, and ``~/.local/bin`` is at the end of a job's ``PATH``.
        - restore - ``restore_run`` stops or cancels one run by its id.
        - torchrun is told a job's ``grace``, and a ``DataLoader``'s workers are signalled after their trainer.
        - Jobs get ``GPULEASE_RUN``. A receipt's jobs have ``command`` and ``started_at``.
        - A hold beside an LLM server says how to pause it, a failed clear shows tables, and equal cards share their
          axes in the report.
        - "``examples/finetune`` is a Transformers fine-tune to start from."
        - gpu_container, gpu_process - a running job is followed without a module call for each poll.
        - gpu_container, gpu_process, train - the result has an ``outcome``.
        - gpu_hold, train - ``lend`` and ``train_hold_lend`` give a job only a part of a hold.
        - gpu_info, gpu_lease - every account sees each lease's claim. ``pick`` passes over claimed devices, and a named
          one is ``busy`` unless the ``need`` fits beside the claim.
        - gpu_vram_clear - ``scope=targets`` ends only the targets, and ``spared_bytes`` says what the spared hold.
          The roles have ``clear_grace`` and ``clear_remove_containers``.
        - gpu_vram_clear - ``targets`` also ends orphaned launchers, idle containers that it names, and Vulkan trainers.
        - gpu_vram_clear - the target ``container:PATTERN`` means only containers, and with ``remove_containers`` also
          removes exited ones. The summary names everything that was ended, and why.
        - gpu_lease - ``restore_failed`` says who has a server's memory, and has the job's ``exit_code``.
        - llm_pause - a server that the driver misreports, as in a rented pod, is paused and measured, and put back if
          that did not help.
        - Exclusive compute mode, GH200, Jetson, the Ascend 950 and a chip's health are recognised.
        - "``make hardware`` tries everything on a real GPU, and writes a report."
        - gpu_hold - ``state=prepared`` checks the options and pulls the image, with no lease.
        - gpu_info - a damaged receipt is named, and an unreadable lease has the ``reason`` ``bad_record``.
        - gpu_lease - the receipt's ``missing`` names the ports, units and containers that are down after the restore.
        - llm_pause - a paused server that returns is named. Under ``exclusive`` it is paused again, up to five times.
        - llm_pause - an item of ``servers`` can have ``stop`` and ``start`` commands.
        - llm_pause - servers under toolbox, distrobox, ``exec``, ``docker compose up`` and ``run --rm`` are paused.
        - llm_pause - a server that is left, and any other holder that listens, comes with the ``servers`` item that
          would pause it.
        - llm_pause - an item of ``protect`` that names nothing on the host is a warning.
        - llm_pause - Lemonade, llama-cpp-python, llamafile, LocalAI, RamaLama, SGLang's router, TabbyAPI,
          ``transformers serve``, ``llama serve`` and Nix's wrappers are recognised.
      bugfixes:
        - "``suggested_need`` comes from the job's own peak, and is null after a failure or a stop."
        - A lease whose job was stopped or lost no longer says that its work ended.
        - A server that a script or ``uv run`` launched is stopped and started through that launcher. One that a
          hand-started manager, a notebook or a running CI job launched is left, unless ``servers`` names the launcher.
        - A hold does not grow back beside someone who has moved in, and a rerun with ``pick`` moves elsewhere.
        - A lease's default devices and ``pick`` leave out a small integrated GPU beside a card.
        - A server that one account has paused is left alone by the others.
        - Jobs get device indexes and ``HIP_VISIBLE_DEVICES``, so DeepSpeed and Ray accept them.
        - An APU's size is the one that ROCm has. Its freed pages count as free, and managed memory as its holder's.
        - MIG needs only read access to its capability nodes, and compute instances that share memory count as one.
        - A slow start of NVIDIA's driver is awaited, and its leftovers no longer hide another vendor's card.
        - gpu_vram_clear - a server whose CI job has ended, a killed server's workers and what a removed container left
          are orphans. The children of a launcher that listens on a socket, and a live CI job's work, are spared.
        - gpu_vram_clear - a ``nohup`` job whose launcher handles SIGHUP is spared, as is one in its own scope.
        - gpu_vram_clear - misreported or shared memory no longer gets the advice to reboot.
        - A container's side-cars return with it, and a paused container that was pruned is made again.
        - Pausing the last process of a login no longer logs its user out, and nothing is restored during a shutdown.
        - Without linger, a server that is restored after a reboot stays owed until it can outlive the logout.
        - A restore asks for health where the server answered before, which mends the restore of a stopped vLLM.
        - llama-swap gets its profile back, and its ``/upstream`` and ``/comfyui`` requests are drained.
        - Each model is restored by itself. One that fails is a warning, and ``models`` lists only those that are back.
        - An unloaded server that is late is awaited. One that has died is started again, or is ``restore_failed``.
        - vLLM before 0.17 and SGLang before 1.0 are stopped, never put to sleep. ComfyUI's lost queue is named.
        - Free memory is measured after the last act of a pause, and 16 MiB of disk are kept for the restore.
        - The container of a process job's ``docker run`` ends with the job.
        - A secret is masked also when it is printed stripped, line by line, or split by colour codes.
        - A damaged record or receipt is ``bad_record`` for that file alone, whichever field is wrong.
        - A server that is slow to return no longer delays other leases, new leases or ``forget``.
        - A clear or an image pull counts as use of its lease, and a hold's image is pulled before anything is paused.
        - gpu_lease - ``forget`` works, and the receipt is returned, when the lease is due and its keeper is dead.
        - gpu_lease - with a token, only the options that are given change. ``ttl=never`` removes the limit.
        - gpu_process - ``name`` must have the documented form, up to 64 letters, digits, ``_``, ``.`` and ``-``.
        - gpu_usage_info - a file that a spreadsheet or an editor saved again gives the same figures. One that cannot be
          read is named with its line and value.
        - monitor - the role works under ``serial`` and the ``free`` strategy.
        - train - a distributed run is refused under the ``free`` strategy, before it takes a lease.
        - train - a host that drops out no longer ends the wait for the other hosts' jobs.
