# SPDX-License-Identifier: GPL-3.0-or-later
"""What a Molecule scenario asks of the lab."""

import hashlib
import os
from pathlib import Path


def lab_name():
    """The lab of the Molecule run that started this process, or None."""
    if "MOLECULE_FILE" not in os.environ:
        return None
    run = os.environ["MOLECULE_PROJECT_DIRECTORY"] + os.environ["MOLECULE_EPHEMERAL_DIRECTORY"]
    return f"molecule-{hashlib.sha256(run.encode()).hexdigest()[:8]}"


def host_specs(folder):
    """Each entry of `platforms` in molecule.yml holds the arguments of Lab.add()."""
    import yaml  # The rest of the lab needs only the standard library.

    return (yaml.safe_load(Path(folder, "molecule.yml").read_text()) or {}).get("platforms", [])
