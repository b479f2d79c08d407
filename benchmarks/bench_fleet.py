# SPDX-License-Identifier: GPL-3.0-or-later
"""The time for each host of the monitor playbook, from 2 to 20 lab hosts, against a play of as many pings."""

from __future__ import annotations

import argparse
import tempfile
import time

from lab import Lab

# Starting, stopping, reading and fetching are four calls on each host.
PEER = "- hosts: all\n  gather_facts: false\n  tasks:\n" + "    - ansible.builtin.ping:\n" * 4


def seconds(lab, play, hosts, variables=None):
    began = time.monotonic()
    done = lab.playbook(play, hosts, variables, timeout=900)
    assert done.rc == 0, done
    return time.monotonic() - began


def main(counts):
    print(f"{'hosts':>5} {'start s':>8} {'report s':>9} {'s/host':>7} {'pings s/host':>13} {'ratio':>6}")
    with Lab() as lab, tempfile.TemporaryDirectory() as output:
        for count in counts:
            while len(lab.hosts) < count:
                lab.add(profile="nvidia-2")
            hosts = list(lab.hosts.values())
            seconds(lab, PEER, hosts)  # opens the connections
            peer = seconds(lab, PEER, hosts) / count
            start = seconds(lab, "playbooks/monitor.yml", hosts)
            stop = seconds(lab, "playbooks/monitor.yml", hosts, {"monitor_state": "stopped", "monitor_output": output})
            each = (start + stop) / count
            print(f"{count:5} {start:8.1f} {stop:9.1f} {each:7.2f} {peer:13.2f} {each / peer:6.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[2, 5, 10, 20], help="numbers of hosts")
    main(sorted(parser.parse_args().counts))
