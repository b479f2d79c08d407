# SPDX-License-Identifier: GPL-3.0-or-later
"""Draw one borrow's composition from a seed and a number."""

import random
from dataclasses import dataclass

from .launches import LAUNCHES
from .mishaps import MISHAPS
from .neighbours import NEIGHBOURS
from .servers import SERVERS
from .stage import DEVICES

ASKS = {"need": 10, "everything": 2, "exclusive": 5, "unload": 0.3}


@dataclass
class Plan:
    launch: str
    owner: str
    borrower: str
    server: str = "witness"
    profile: str = "nvidia-1"
    neighbours: tuple = ()
    mishap: str = "nothing"
    ask: str = "need"
    hold: bool = False
    released_by: str = "module"
    seed: int = 0
    number: int = 0

    @property
    def traits(self):
        return LAUNCHES[self.launch].traits.split()

    def details(self):
        """For the parts' own small choices, such as a unit's Restart=."""
        return random.Random(f"{self.seed}/{self.number}/details")

    def __str__(self):
        beside = f", beside {', '.join(self.neighbours)}" if self.neighbours else ""
        return (
            f"{self.owner}'s {self.server} ({self.launch}) on {self.profile}{beside}; {self.borrower} asks for "
            f"{self.ask}{' and a hold' * self.hold}; meanwhile {self.mishap}; released by the {self.released_by}"
        )


def draw(seed, number, launch=None, mishap=None):
    """A mishap that is asked for is passed over where it does not apply."""
    dice = random.Random(f"{seed}/{number}")

    def pick(weights, wanted=None):
        (drawn,) = dice.choices(list(weights), list(weights.values()))
        return wanted if weights.get(wanted) else drawn

    launch = pick({name: one.weight for name, one in LAUNCHES.items()}, launch)
    owner = dice.choice(LAUNCHES[launch].owners)
    plan = Plan(launch, owner, owner, seed=seed, number=number)
    plan.server = pick({name: SERVERS[name][1] for name in LAUNCHES[launch].servers})
    plan.profile = dice.choice(list(DEVICES))
    unloads = plan.server != "witness"
    if "commands" not in plan.traits:
        # Against root's server, alice has only its API.
        plan.borrower = pick({"root": 10, "alice": 6 if unloads else 0.5} if owner == "root" else {owner: 6, "root": 4})
    plan.neighbours = tuple(name for name, one in NEIGHBOURS.items() if dice.random() < one.chance(plan))
    plan.mishap = pick({name: one.weight(plan) for name, one in MISHAPS.items()}, mishap)
    plan.ask = pick({**ASKS, "unload": 8} if unloads else ASKS)
    plan.hold = dice.random() < 0.15
    plan.released_by = (
        "keeper" if plan.mishap in ("logout", "reboot", "power cut") else dice.choice(["module", "keeper"])
    )
    return plan
