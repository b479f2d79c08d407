# SPDX-License-Identifier: GPL-3.0-or-later
"""The hosts that a Molecule scenario asks for."""

from pathlib import Path

import yaml


def host_specs(folder):
    """Each entry of `platforms` in molecule.yml holds the arguments of Lab.add()."""
    return (yaml.safe_load(Path(folder, "molecule.yml").read_text()) or {}).get("platforms", [])
