# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The live GPU nodes of a Ray cluster."""

from __future__ import annotations

DOCUMENTATION = r"""
name: ray
short_description: The live GPU nodes of a Ray cluster
version_added: 0.1.0
description:
  - Asks the cluster's dashboard over HTTP, so the controller needs no Ray. The file's name must end in C(ray.yml) or
    C(ray.yaml).
  - Each live node with a C(GPU) resource joins the group C(ray_gpu), named by its address. Where nodes share an
    address, the oldest has that name, and the others add the start of their node id.
  - A host has the variables C(ansible_host), C(ray_node_id), C(ray_node_ip), C(ray_node_name), C(ray_is_head),
    C(ray_gpus), C(ray_resources) and C(ray_labels).
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - ansible.builtin.constructed
options:
  plugin:
    description: Marks the file as this plugin's.
    type: str
    required: true
    choices: [gpulease.core.ray]
  url:
    description: The dashboard's address, such as V(http://head.example.org:8265).
    type: str
    required: true
    env:
      - name: RAY_API_SERVER_ADDRESS
  token:
    description:
      - The cluster's token. It can be a template or a vaulted value.
      - It is sent only once the dashboard has asked for one, and never follows a redirect.
    type: raw
    env:
      - name: RAY_AUTH_TOKEN
  token_path:
    description: The file that holds the token, if there is no O(token).
    type: path
    default: ~/.ray/auth_token
    env:
      - name: RAY_AUTH_TOKEN_PATH
  timeout:
    description: How many seconds to wait for the dashboard.
    type: float
    default: 30
  ca_path:
    description: A file of certificates to trust for an HTTPS dashboard, instead of the system's.
    type: path
  fatal:
    description:
      - Whether Ansible exits with an error when the nodes cannot be listed.
      - With V(false), Ansible's own rule applies. By default that is to warn, and go on without these hosts.
    type: bool
    default: true
"""

EXAMPLES = r"""
# cluster.ray.yml. The token comes from RAY_AUTH_TOKEN or ~/.ray/auth_token.
plugin: gpulease.core.ray
url: http://head.example.org:8265
compose:
  ansible_user: "'ubuntu'"
keyed_groups:
  - key: ray_labels['ray.io/accelerator-type'] | default('unknown')
    prefix: accelerator
groups:
  ray_workers: not ray_is_head
"""

import re
from pathlib import Path
from typing import Any

import ansible.template
from ansible.errors import AnsibleError, AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable

from ..module_utils._system.text import printable
from ..plugin_utils._ray_dashboard import Dashboard, DashboardError

GROUP = "ray_gpu"


class InventoryModule(BaseInventoryPlugin, Constructable):  # type: ignore[misc]
    NAME = "gpulease.core.ray"

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith(("ray.yml", "ray.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._read_config_data(path)
        try:
            url = self._text("url")
            nodes = Dashboard(url, self._token, self.get_option("timeout"), self.get_option("ca_path")).nodes()
        except (DashboardError, AnsibleError) as error:
            message = f"Cannot list the Ray nodes for {path}: {printable(str(error), 1000)}"
            if not self.get_option("fatal"):
                raise AnsibleParserError(message) from None
            # Ansible turns any Exception from an inventory into a warning, and succeeds with no hosts.
            self.display.error(message, wrap_text=False)
            raise SystemExit(1) from None
        inventory.add_group(GROUP)
        named = set()
        for node in sorted(filter(_live_with_gpus, nodes), key=lambda node: node.get("start_time_ms") or 0):
            address, node_id = node.get("node_ip", ""), node.get("node_id", "")
            if not _plain(address) or not _plain(node_id):
                self.display.warning(f"Left out the Ray node {printable(str(node_id), 60)}: it has no usable address.")
                continue
            name = next(name for name in (address, f"{address}_{node_id[:8]}", node_id) if name not in named)
            named.add(name)
            self._add(name, node)

    def _text(self, option: str) -> str:
        value = self.get_option(option)
        return str(self.templar.template(value) if self.templar.is_template(value) else value or "").strip()

    def _token(self) -> str:
        try:
            token = self._text("token")
        except AnsibleError:  # its text may quote the token
            raise DashboardError("token: the template or vaulted value cannot be read.") from None
        path = self.get_option("token_path")
        try:
            return token or Path(path).read_text(errors="replace").strip()
        except OSError as error:
            advice = "Set token or RAY_AUTH_TOKEN."
            raise DashboardError(f"the dashboard wants a token, and {path}: {error.strerror}. {advice}") from None

    def _add(self, name: str, node: dict[str, Any]) -> None:
        gpus = node["resources_total"]["GPU"]
        variables = _inert(
            {
                "ansible_host": node["node_ip"],
                "ray_node_id": node["node_id"],
                "ray_node_ip": node["node_ip"],
                "ray_node_name": node.get("node_name"),
                "ray_is_head": bool(node.get("is_head_node")),
                "ray_gpus": int(gpus) if gpus == int(gpus) else gpus,
                "ray_resources": node["resources_total"],
                "ray_labels": node.get("labels") or {},
            }
        )
        self.inventory.add_host(name, GROUP)
        for key, value in variables.items():
            self.inventory.set_variable(name, key, value)
        strict = self.get_option("strict")
        self._set_composite_vars(self.get_option("compose"), variables, name, strict=strict)
        self._add_host_to_composed_groups(self.get_option("groups"), {}, name, strict=strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), {}, name, strict=strict)


def _live_with_gpus(node: dict[str, Any]) -> bool:
    resources = node.get("resources_total")
    gpus = resources.get("GPU") if isinstance(resources, dict) else None
    return node.get("state") == "ALIVE" and isinstance(gpus, (int, float)) and gpus > 0


def _plain(value: object) -> bool:
    """Fit to be a host's name, and an argument of ssh."""
    return isinstance(value, str) and bool(re.fullmatch(r"[A-Za-z0-9:][A-Za-z0-9_.:-]*", value))


def _inert(variables: dict[str, Any]) -> dict[str, Any]:
    """A node's labels are data. Before 2.19, Ansible would run them as templates."""
    if hasattr(ansible.template, "trust_as_template"):
        return variables
    from ansible.utils.unsafe_proxy import wrap_var

    return {key: wrap_var(value) for key, value in variables.items()}
