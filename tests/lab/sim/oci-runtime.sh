# SPDX-License-Identifier: GPL-3.0-or-later
# Sourced by the wrappers of runc and crun, which set $real: edit a new container's bundle, then run the real runtime.
previous=
for argument; do
    case $previous in --bundle | -b) /usr/bin/python3 -IS /opt/lab/sim/oci_bundle.py "$argument" || exit ;; esac
    previous=$argument
done
exec "$real" "$@"
