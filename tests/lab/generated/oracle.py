# SPDX-License-Identifier: GPL-3.0-or-later
"""Judge a borrow: compare what the host showed with what the product said. Nothing here touches a host."""

import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

GIB = 1 << 30
# A summary rounds, and unified memory moves a little.
SLACK = 1.5 * GIB
# A warning that only mentions a service, such as where its output now goes, does not name its loss or its return.
SAYS_DOWN = re.compile(
    r"\b(not (back|restored|started|loaded|answer)|ended during|down|missing|gone|no longer|will end)\b"
)
SAYS_RETURNED = re.compile(r"\b(came back|load a model|took .* during the lease)\b")
# `excused` is the one finding that fails no borrow.
KINDS = ("excused", "named", "lost", "doubled", "false", "other")


class Finding(NamedTuple):
    kind: str
    text: str

    def __str__(self):
        return f"{self.kind}: {self.text}"


class Sight(NamedTuple):
    """One service at one moment."""

    answers: bool
    pids: tuple = ()


@dataclass
class Facts:
    """`before`, `at_release` and `after` have a Sight for each service."""

    words: dict  # by any of which the product has named each service
    front: str = "server"
    part_of: dict = field(default_factory=dict)
    before: dict = field(default_factory=dict)
    at_refusal: dict = field(default_factory=dict)
    at_release: dict = field(default_factory=dict)
    after: dict = field(default_factory=dict)
    scripts: dict = field(default_factory=dict)  # the pids of each, afterwards
    held_before: int = 0
    held_after: int = 0
    free_after_pause: int | None = None  # None if the server may have returned by itself since
    returned: bool = False  # it took memory again during the job
    rebooted: bool = False
    explained: set = field(default_factory=set)  # by the mishap
    pause: dict = field(default_factory=dict)  # llm_pause's result
    releases: list = field(default_factory=list)  # gpu_lease's results

    @property
    def receipt(self):
        return (self.releases and self.releases[-1].get("receipt")) or {}


def _mentions(text, words):
    return any(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) for word in words)


def _warnings(facts, says):
    return [warning for warning in facts.receipt.get("warnings", ()) if says.search(warning)]


def _words(facts, name):
    """The server also goes by whatever the pause called it."""
    called = [item["name"] for item in facts.pause.get("paused", ())]
    return [*facts.words[name], *(called if name in (facts.front, "server", "weights") else ())]


def is_named(facts, name):
    said = [*map(json.dumps, facts.receipt.get("missing", ())), *_warnings(facts, SAYS_DOWN)]
    said += [result["msg"] for result in facts.releases if result.get("failed")]
    if facts.pause.get("reason") == "restore_failed":
        said.append(facts.pause["msg"])
    return _mentions("\n".join(said), _words(facts, name))


def down(facts, sights):
    silent = [name for name, sight in sights.items() if not sight.answers]
    return [name for name in silent if facts.part_of.get(name) not in silent]


def _losses(facts):
    for name in down(facts, facts.after):
        if not is_named(facts, name):
            cause = ", because of the mishap" * (name in facts.explained)
            yield Finding("lost", f"{name} does not answer{cause}, and nothing named it")
        elif name in facts.explained:
            yield Finding("excused", f"{name} does not answer, because of the mishap")
        else:
            yield Finding("named", f"{name} does not answer, and the mishap does not explain it")


def _doubles(facts):
    copies = {**{name: sight.pids for name, sight in facts.after.items()}, **facts.scripts}
    doubled = [Finding("doubled", f"{name} runs as {list(pids)}") for name, pids in copies.items() if len(pids) > 1]
    yield from doubled
    if not doubled and facts.held_after > facts.held_before + SLACK:
        yield Finding("doubled", f"{facts.held_after // GIB} GiB are held, and {facts.held_before // GIB} were before")


def _subject(facts, text):
    others = (name for name in facts.words if name not in (facts.front, "server") and name not in facts.part_of)
    return next((name for name in others if _mentions(text, facts.words[name])), facts.front)


def _false_health(facts):
    silent = {name for name, sight in facts.at_release.items() if not sight.answers}
    first = facts.releases[0] if facts.releases else {}
    receipt = first.get("receipt") or {}
    for item in receipt.get("paused", ()):
        if item["healthy"] and (name := _subject(facts, item["name"])) in silent:
            yield f"the receipt calls {item['name']} healthy, and {name} did not answer"
        for model in item.get("models") or ():
            if model.partition(":")[0] in silent - facts.explained:
                yield f"the receipt says that {model} was loaded again, and it was not"
    for line in first.get("summary", "").splitlines():
        if "answers again" in line and _subject(facts, line.partition("answers again")[0]) in silent:
            yield f"nothing answered after {line!r}"
    if first.get("reason") == "restore_failed" and not down(facts, facts.after):
        yield f"all is back, and the release failed: {first['msg']!r}"
    # After a boot, a service can come up by itself at any moment.
    for entry in receipt.get("missing", ()) if not facts.rebooted else ():
        for name, sight in facts.at_release.items():
            if sight.answers and str(entry.get("port")) in facts.words[name]:
                yield f"port {entry['port']} is called missing, and {name} answered there"


def _false_room(facts):
    claim = re.search(r"^Free: ([\d.]+) GiB", facts.pause.get("summary", ""), re.MULTILINE)
    if claim and facts.free_after_pause is not None and float(claim[1]) * GIB > facts.free_after_pause + SLACK:
        yield f"{claim[0]!r}, and the ledger has {facts.free_after_pause / GIB:.1f} GiB"


def _false_calm(facts):
    warned = "\n".join(_warnings(facts, SAYS_RETURNED))
    if facts.returned and not _mentions(warned, [*_words(facts, facts.front), *facts.words["server"]]):
        yield "the server took memory again during the job, and the receipt does not say so"
    if facts.at_refusal and not facts.pause.get("changed"):
        for name in (name for name, sight in facts.at_refusal.items() if sight != facts.before[name]):
            yield f"the pause reported no change, and {name} went from {facts.before[name]} to {facts.at_refusal[name]}"


def _disturbed(facts):
    was, now = facts.before.get("bystander"), facts.after.get("bystander")
    if was and now.answers and was.pids != now.pids and not facts.rebooted:
        yield Finding("other", "the bystander was started anew")


def judge(facts):
    false = (*_false_health(facts), *_false_room(facts), *_false_calm(facts))
    return [*_losses(facts), *_doubles(facts), *(Finding("false", text) for text in false), *_disturbed(facts)]
