# SPDX-License-Identifier: GPL-3.0-or-later
"""As sitecustomize, spares Ansible, its modules and their daemons the work that is the same at every start.

All is found by a hash of its source, so it is never stale. A miss is compiled or parsed as usual.
As a program, it compiles the sources in the JSON list on its input.
"""

import _frozen_importlib_external as external
import _imp
import atexit
import gc
import marshal
import os
import sys
import zipimport

FOLDER = os.path.join(os.path.dirname(os.path.realpath(__file__)), sys.implementation.cache_tag)
# Each file is a .pyc that Python checks against the hash of its source.
MAGIC = external.MAGIC_NUMBER + b"\3\0\0\0"
HEADER_SIZE = 16
compile_source = zipimport._compile_source


def digest(source):
    return _imp.source_hash(int.from_bytes(external.MAGIC_NUMBER, "little"), source)


def place(source):
    return f"{FOLDER}/{digest(source).hex()}-{len(source)}"


def store(path, data):
    with open(f"{path}.{os.getpid()}", "wb") as file:
        file.write(data)
    os.rename(file.name, path)


def compiled(path, source):
    """The code, or None."""
    try:
        with open(place(source), "rb", buffering=0) as file:
            code = marshal.loads(file.read()[HEADER_SIZE:])
    except OSError:
        return None
    _imp._fix_co_filename(code, path)
    return code


def link_code_copy(event, arguments):
    """An audit hook. Daemons load no sitecustomize, so their copy gets the bytecode that a first start would leave."""
    if event != "os.rename" or os.path.basename(os.path.dirname(arguments[1])) != "code":
        return
    try:
        for parent, _folders, names in list(os.walk(arguments[0])):
            for path in (f"{parent}/{name}" for name in names if name.endswith(".py")):
                with open(path, "rb", buffering=0) as file:
                    target = place(file.read())
                if os.path.exists(target):
                    os.makedirs(f"{parent}/__pycache__", 0o700, exist_ok=True)
                    os.symlink(target, external.cache_from_source(path))
    except OSError:  # a test may have filled the disk
        pass


def parsed(parse, document, *more):
    """What `parse` makes of a YAML document of plain data."""
    folder = FOLDER if os.access(FOLDER, os.W_OK) else os.environ.get("GPULEASE_LAB_PACKED")  # read-only in a host
    if not folder:
        return parse(document, *more)
    path = f"{folder}/{digest(document).hex()}-{len(document)}.{parse.__name__}"
    if os.path.exists(path):
        with open(path, "rb") as file:
            return marshal.loads(file.read())
    data = parse(document, *more)
    store(path, marshal.dumps(data))
    return data


def adapt_settings(module):
    def settings(document, load=module.yaml_load):
        return load(document)

    module.yaml_load = lambda file: parsed(settings, file.read())


def adapt_collections(module):
    """Ansible's loader keeps no bytecode, and parses the routes of all of Ansible's former modules."""
    routes = module._meta_yml_to_dict
    module._meta_yml_to_dict = lambda document, name: parsed(routes, document, name)
    module.compile = lambda source, filename, **options: (
        (isinstance(source, bytes) and compiled(filename, source)) or compile(source, filename, **options)
    )


def share_packed_modules(constants):
    if shared := os.environ.get("GPULEASE_LAB_PACKED"):  # see plays.packing_once
        os.symlink(shared, os.path.join(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache"))


ADAPTERS = {
    "ansible.constants": share_packed_modules,
    "ansible.config.manager": adapt_settings,
    "ansible.utils.collection_loader._collection_finder": adapt_collections,
}


class Watcher:
    """A finder that acts on the import of a few modules."""

    @staticmethod
    def find_spec(name, path=None, _target=None):
        if name.endswith(".module_utils._record.code"):
            sys.addaudithook(link_code_copy)
        spec = external.PathFinder.find_spec(name, path) if name in ADAPTERS else None
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), ADAPTERS[name](module))
        return spec


def install():
    get_code, to_code, latest = zipimport._get_module_code, external.SourceLoader.source_to_code, [None, None]

    def get_code_once(importer, name):
        """Python asks twice in a row: for the file's name, and for its code."""
        if latest[0] != (importer, name):
            latest[:] = (importer, name), get_code(importer, name)
        return latest[1]

    def source_to_code(loader, data, path, *more, **options):
        known = isinstance(data, bytes) and not options and compiled(path, data)
        return known or to_code(loader, data, path, *more, **options)

    zipimport._get_module_code = get_code_once
    zipimport._compile_source = lambda path, source, *more: (
        compiled(path, source) or compile_source(path, source, *more)
    )
    external.SourceLoader.source_to_code = source_to_code
    sys.meta_path.insert(0, Watcher)
    # Ansible and its modules mostly import, which makes many objects and little garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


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
            store(place(source), MAGIC + digest(source) + marshal.dumps(code))


if __name__ == "__main__":
    fill()
elif __name__ == "sitecustomize" and not sys.flags.optimize:
    install()
