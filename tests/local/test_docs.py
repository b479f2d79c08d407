# SPDX-License-Identifier: GPL-3.0-or-later
"""The docs stay true: their YAML parses and uses real options, their links resolve, and every reason is explained."""

import ast
import functools
import json
import re
import shutil

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from lab import REPO, specs

PAGES = sorted([*REPO.glob("*.md"), *REPO.glob("docs/**/*.md"), *REPO.glob("roles/*/*.md")])
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
PLUGINS = sorted(
    path
    for kind in ("modules", "filter", "lookup", "inventory", "callback")
    for path in REPO.glob(f"plugins/{kind}/*.py")
)
PLAYBOOKS = sorted([REPO / "train.yml", *REPO.glob("playbooks/**/*.yml"), *REPO.glob("examples/**/*.yml")])
PLAYBOOK_SPECS = REPO / "playbooks/meta/argument_specs.yml"


def name(path):
    return str(path.relative_to(REPO))


def snippets():
    """Every piece of YAML that is shown to a reader, by where it stands."""
    for page in PAGES:
        for number, (_unused, language, text) in enumerate(FENCE.findall(page.read_text()), 1):
            if language in ("yaml", "yml"):
                yield f"{name(page)}, block {number}", text
    for path in PLUGINS:
        yield name(path), re.search(r'^EXAMPLES = r"""(.*?)^"""', path.read_text(), re.MULTILINE | re.DOTALL)[1]
    for role in specs.ROLES:
        for entry, spec in specs.role_entries(role).items():
            yield f"role {role}, {entry}", spec["examples"]
    for path in PLAYBOOKS:
        yield name(path), path.read_text()


class Loader(yaml.SafeLoader):
    pass


for tag in ("!unsafe", "!vault"):
    Loader.add_constructor(tag, Loader.construct_scalar)


@pytest.fixture(scope="module")
def documents():
    return [(where, document) for where, text in snippets() for document in yaml.load_all(text, Loader) if document]


def is_playbook(document):
    return any(key.endswith(("hosts", "import_playbook")) for key in document[0])


def mappings(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from mappings(item)


def test_every_playbook_and_task_list_passes_the_syntax_check(documents, play, tmp_path):
    shutil.copytree(REPO / "playbooks/tasks", tmp_path / "tasks")
    files = []
    for where, document in documents:
        if isinstance(document, list):
            plays = document if is_playbook(document) else [{"hosts": "all", "tasks": document}]
            files.append(tmp_path / f"{len(files)}-{re.sub(r'[^a-zA-Z0-9]+', '-', where)}.yml")
            files[-1].write_text(json.dumps(plays, indent=1))
    run = play(files[0], {}, *files[1:], "--syntax-check")
    assert run.rc == 0, run
    assert run.output.count("playbook: ") == len(files) > len(PLUGINS)


def test_every_module_is_called_with_options_that_it_takes(documents):
    roles = [(name(path), yaml.safe_load(path.read_text())) for path in REPO.glob("roles/*/tasks/*.yml")]
    problems, called = [], set()
    for module in specs.MODULES:
        spec = specs.module_spec(module)
        for where, document in documents + roles:
            for task in mappings(document):
                if f"gpulease.core.{module}" in task:
                    called.add(module)
                    args = task[f"gpulease.core.{module}"] or {}
                    # A template can stand for any value, so only its option's name is checked.
                    loose = {key: {"type": "raw"} for key in spec if "{{" in str(args.get(key))}
                    errors = ArgumentSpecValidator({**spec, **loose}).validate(args).error_messages
                    problems += [f"{where}: {module}: {error}" for error in errors]
    assert not problems
    assert called == set(specs.MODULES)


def test_every_variable_role_and_plugin_that_is_named_exists(documents):
    code = [*REPO.glob("roles/**/*.yml"), *REPO.glob("playbooks/**/*.yml")]
    variable = rf"(?<![\w/.-])(?:{'|'.join([*specs.ROLES, 'gpulease', 'hold', 'clear', 'restore', 'status'])})_[a-z_]+"
    known = {word for path in code for word in re.findall(variable, path.read_text())}
    parts = [*REPO.glob("plugins/*/*.py"), *REPO.glob("roles/*"), *REPO.glob("playbooks/*.yml")]
    known |= {f"gpulease.core.{part}" for part in ["gpu", *(path.stem for path in parts)]}
    known |= {path.stem for path in REPO.glob("plugins/**/*.py")} | reasons()
    texts = [(name(page), page.read_text()) for page in PAGES] + [(where, str(item)) for where, item in documents]
    pattern = rf"{variable}(?![\w*]|\.\w)|gpulease\.core\.[a-z_]+"
    assert not {f"{where}: {word}" for where, text in texts for word in re.findall(pattern, text) if word not in known}


@pytest.mark.parametrize("path", sorted(REPO.glob("playbooks/*.yml")), ids=name)
def test_a_playbooks_spec_has_the_variables_that_it_reads_and_their_defaults(path):
    options = yaml.safe_load(PLAYBOOK_SPECS.read_text())["argument_specs"][path.stem]["options"]
    plays = yaml.safe_load(path.read_text())
    text = json.dumps(plays)  # without the comments
    read = set(re.findall(rf"(?<![\w./])(?:{path.stem}|gpulease)_[a-z_]+", text)) - {"gpulease_receipts"}
    if f'"playbook": "{path.stem}"' in text:  # for check_call
        read.add("gpulease_result_file")
    registered = {task["register"] for task in mappings(plays) if "register" in task}
    of_role = set(specs.role_options(path.stem)) if path.stem in specs.ROLES else set()
    assert read - registered - of_role == set(options)
    fallbacks = re.findall(r"(\w+) \| default\(([^,)]+), true\)", text)
    fallbacks += re.findall(r"(\w+) \| default\((true)\)", text)  # with `, true` it could never be false
    defaults = {variable: yaml.safe_load(value) for variable, value in fallbacks if value != "omit"}
    defaults.pop("gpulease_hosts", None)
    documented = {variable: option["default"] for variable, option in options.items() if "default" in option}
    assert defaults.items() <= documented.items()
    # The others are left to a module, whose page names them.
    modules = [REPO / f"plugins/modules/{module}.py" for module in specs.MODULES if f"gpulease.core.{module}" in text]
    pages = "".join(module.read_text() for module in modules)
    assert not [variable for variable in documented.keys() - defaults.keys() if str(documented[variable]) not in pages]


def test_every_spec_has_its_playbook():
    specified = yaml.safe_load(PLAYBOOK_SPECS.read_text())["argument_specs"]
    assert sorted(specified) == sorted(path.stem for path in REPO.glob("playbooks/*.yml"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_resolve():
    broken, links = [], 0
    for page in [*PAGES, *REPO.glob("tests/**/*.md")]:
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", FENCE.sub("", page.read_text())):
            file, _unused, anchor = link.partition("#")
            target = page.parent / file if file else page
            links += 1
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name(page)}: {link}")
    assert links
    assert not broken


def constants(node):
    if isinstance(node, ast.IfExp):
        return constants(node.body) | constants(node.orelse)
    return {node.value} if isinstance(node, ast.Constant) and isinstance(node.value, str) else set()


@functools.cache
def reasons():
    found = set()
    for path in REPO.glob("plugins/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call):
                callee = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
                if callee in ("Failure", "Refused", "require", "_fail") and node.args:
                    found |= constants(node.args[0])
                elif callee in ("Failure", "isolated"):
                    found.update(*(constants(word.value) for word in node.keywords if word.arg == "reason"))
            elif isinstance(node, ast.Dict):
                found.update(*(constants(v) for k, v in zip(node.keys, node.values) if constants(k) == {"reason"}))
    for path in [*REPO.glob("roles/**/*.yml"), *REPO.glob("playbooks/**/*.yml")]:
        found.update(re.findall(r"\breason(?:: |': '| \| default\(')(\w+)", path.read_text()))
    return found


def test_every_reason_is_explained():
    raised = reasons()
    # One for each way of raising one, so that the search above is known to work.
    assert raised >= {"busy", "no_runtime", "image_missing", "usage_unreadable", "peer_failed", "task_failed"}
    explained = re.findall(r"`(\w+)`", (REPO / "docs/reasons.md").read_text())
    assert not raised - set(explained)
