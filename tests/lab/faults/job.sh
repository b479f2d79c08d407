#!/bin/sh
# SPDX-License-Identifier: GPL-3.0-or-later
# job.sh TAG MEMORY: a queued job, which holds its memory until its gate opens and keeps a log that gpulease never sees.
# job.sh TAG: its notify command.
tag=$1
note() { echo "$tag $1 ${GPULEASE_RUN:--} ${GPULEASE_RESTARTS:--} $$" >>/home/faults/jobs; }
[ -n "$2" ] || { note notice; exit; }
trap 'note saved; exit 0' TERM
note start
simgpu hold "@0=$2" --detach || { [ $? != 2 ] || note no-memory; exit 1; }
note holding
until [ -e "/home/faults/gates/$tag" ]; do sleep 0.1; done
note done
