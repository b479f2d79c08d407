# SPDX-License-Identifier: GPL-3.0-or-later
"""Runs in a host: `call.py MODULE PAYLOAD` runs a module from its payload, with the arguments on standard input.

With a third word, SOCKET, it imports everything once, prints its pid, and forks a module for each connection.
"""

import os
import runpy
import sys


def serve(path):
    """Returns in each child, with the connection as its standard streams."""
    import ctypes
    import signal
    import socket
    import zipfile

    for name in zipfile.ZipFile(sys.path[0]).namelist():
        if name.endswith(".py") and "/plugins/module_utils/" in name:
            __import__(name[:-3].replace("/", ".").removesuffix(".__init__"))
    adopt = ctypes.CDLL(None).fault_adopt
    listener = socket.create_server(path, family=socket.AF_UNIX)
    if pid := os.fork():
        print(pid, flush=True)
        os._exit(0)
    os.setsid()
    for stream in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                os.setsid()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                listener.close()
                for stream in (0, 1, 2):
                    os.dup2(connection.fileno(), stream)
                return adopt()


module, sys.path[0], *served = sys.argv[1:]
del sys.argv[1:]
if served:
    serve(*served)
try:
    runpy.run_module(f"ansible_collections.gpulease.core.plugins.modules.{module}", {}, "__main__", alter_sys=True)
except SystemExit:
    sys.stdout.flush()
    os._exit(0)
