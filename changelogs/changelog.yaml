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
      release_summary: Following a job costs little, and one slow server no longer holds up an account's other leases.
      minor_changes:
        - gpu_container, gpu_process - a running job is followed without a module call for each poll.
        - gpu_container, gpu_process, train - the result has an ``outcome``.
        - gpu_hold - ``state=prepared`` checks the options and pulls the image, with no lease.
        - gpu_info - a damaged receipt is named, and an unreadable lease has the ``reason`` ``bad_record``.
      bugfixes:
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
