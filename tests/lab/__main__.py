# SPDX-License-Identifier: GPL-3.0-or-later
"""The lab's command line: PYTHONPATH=tests python -m lab --help."""

import argparse
import os
import shutil
import sys

from . import build
from .common import LabError, unavailable
from .group import Lab
from .scenario import host_specs, lab_name


def parse():
    parser = argparse.ArgumentParser(prog="python -m lab", description="Test hosts on this machine.")
    parser.add_argument(
        "--lab", default=lab_name() or os.environ.get("GPULEASE_LAB"), help="the lab's name (or set GPULEASE_LAB)"
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("build", help="fill the cache")
    commands.add_parser("list", help="show every lab and its hosts")
    up = commands.add_parser("up", help="boot hosts, and print the path of their inventory")
    up.add_argument("hosts", nargs="*", metavar="NAME[:PROFILE]")
    up.add_argument("--read-only", action="store_true")
    up.add_argument("--pod", action="store_true", help="as rented pods")
    up.add_argument("--shared", action="append", default=[], metavar="FOLDER")
    up.add_argument("--scenario", metavar="FOLDER", help="boot the hosts of this Molecule scenario")
    up.add_argument("--inventory", metavar="FILE", help="also copy the inventory there")
    up.add_argument("--owner", type=int, default=os.environ.get("GPULEASE_LAB_OWNER"), help="end with this process")
    commands.add_parser("down", help="remove the lab and its hosts")
    ssh = commands.add_parser("ssh", help="log in to a host, or run a command there")
    ssh.add_argument("target", metavar="[USER@]HOST")
    ssh.add_argument("words", nargs=argparse.REMAINDER)
    reboot = commands.add_parser("reboot", help="reboot a host")
    reboot.add_argument("target", metavar="HOST")
    reboot.add_argument("--power-cut", action="store_true")
    commands.add_parser("watch").add_argument("owner", type=int)
    options = parser.parse_args()
    if not options.lab and options.command not in ("build", "list"):
        parser.error("name your lab with --lab or GPULEASE_LAB")
    return options


def up(lab, options):
    settings = {"read_only": options.read_only, "shared": options.shared, "pod": options.pod}
    specs = [
        {"name": name, "profile": profile or None, **settings}
        for name, _unused, profile in (word.partition(":") for word in options.hosts)
    ]
    if options.scenario:
        specs += host_specs(options.scenario)
    lab.up(options.owner).add_all([spec for spec in specs if spec["name"] not in lab.hosts])
    if options.inventory:
        shutil.copy(lab.folder / "inventory.json", options.inventory)
    print(lab.folder / "inventory.json")


def on_host(lab, options):
    user, _unused, name = options.target.rpartition("@")
    if name not in lab.hosts:
        raise LabError(f"the lab {lab.name} has no host {name}")
    if options.command == "ssh":
        os.execvp("ssh", [*lab.hosts[name].ssh_argv(user or "root"), *options.words])
    lab.hosts[name].reboot(options.power_cut)


def main():
    options = parse()
    if unavailable():
        raise LabError(unavailable())
    if options.command == "build":
        build.build()
    elif options.command == "list":
        for lab in Lab.all():
            print(f"{lab.name}:", *lab.hosts)
    elif options.command == "up":
        up(Lab(options.lab), options)
    elif options.command == "down":
        Lab(options.lab).down()
    elif options.command == "watch":
        Lab(options.lab).watch(options.owner)
    else:
        on_host(Lab(options.lab), options)


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"lab: {error}")
