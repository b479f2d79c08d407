# SPDX-License-Identifier: GPL-3.0-or-later
"""Stands in for the script that ansible-test downloads to put pip in a new environment.

It runs the pip that comes with Python, so sanity needs only the package index that everything else here uses.
"""

import ensurepip
import runpy
import sys
import sysconfig
from pathlib import Path

# Distributions keep the wheel in a folder of their own.
folders = [sysconfig.get_config_var("WHEEL_PKG_DIR"), Path(ensurepip.__file__).with_name("_bundled")]
wheels = [wheel for folder in folders if folder for wheel in Path(folder).glob("pip-*.whl")]
if not wheels:
    sys.exit(f"{sys.executable} came without pip. On Debian and Ubuntu, install python3-venv.")
sys.path.insert(0, str(wheels[0]))
# Without --ignore-installed, pip would take the wheel that it runs from for an installed pip.
wanted = [word for word in sys.argv[1:] if word not in ("--no-setuptools", "--no-wheel")]
sys.argv[1:] = ["install", "--quiet", "--ignore-installed", "--no-compile", *wanted]
runpy.run_module("pip", run_name="__main__")
