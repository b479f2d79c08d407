# SPDX-License-Identifier: GPL-3.0-or-later
"""As sitecustomize, spares a module under test the compiling of Ansible's zip file, which is most of a call's cost.

Code is found by a hash of its source, so it is never stale. A miss is compiled as usual, and nothing is written.
As a program, it compiles the sources in the JSON list on its input.
"""

import _imp
import gc
import marshal
import os
import sys
import zipimport

FOLDER = os.path.join(os.path.dirname(os.path.realpath(__file__)), sys.implementation.cache_tag)
compile_source = zipimport._compile_source


def place(source):
    return os.path.join(FOLDER, f"{_imp.source_hash(0, source).hex()}-{len(source)}")


def compiled(path, source):
    try:
        with open(place(source), "rb") as file:
            code = marshal.loads(file.read())
    except OSError:
        return compile_source(path, source)
    _imp._fix_co_filename(code, path)
    return code


def fill():
    import json
    import warnings

    warnings.simplefilter("error")  # what warns is left to warn in the tests
    os.makedirs(FOLDER, exist_ok=True)
    for source in (text.encode() for text in json.load(sys.stdin)):
        if not os.path.exists(place(source)):
            try:
                code = compile_source("", source)
            except SyntaxError:
                continue
            with open(f"{FOLDER}/new", "wb") as file:
                marshal.dump(code, file)
            os.rename(f"{FOLDER}/new", place(source))


if __name__ == "__main__":
    fill()
elif not sys.flags.optimize:
    zipimport._compile_source = compiled
    # Ansible and its modules mostly import, which makes many objects and little garbage.
    gc.set_threshold(100_000)
