# SPDX-License-Identifier: GPL-3.0-or-later
"""The node list of Ray's dashboard. Private: it can change in any release."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

from ansible.module_utils.urls import open_url

# The API has no pages, only a limit. It counts dead nodes too.
FIRST_LIMIT = 1000
_MOST_BYTES = 256 << 20


class DashboardError(Exception):
    """Its text never holds the token, nor what the server answered, which could echo it."""


class Dashboard:
    def __init__(self, url: str, find_token: Callable[[], str], timeout: float, ca_path: str | None) -> None:
        if not re.fullmatch(r"(https?://)?[^\s@/?#]+(/[^\s@?#]*)?", url):
            raise DashboardError("url: give the dashboard's address with no password, like http://head:8265.")
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._find_token = find_token
        self._settings = {"timeout": timeout, "ca_path": ca_path, "follow_redirects": "none", "use_netrc": False}
        self._headers: dict[str, str] = {}

    def nodes(self) -> list[dict[str, Any]]:
        """All of them, dead ones too."""
        rows, total = self._list(FIRST_LIMIT)
        if len(rows) < total:
            rows, total = self._list(total + 100)  # more may join meanwhile
        if len(rows) < total:
            advice = "Raise RAY_MAX_LIMIT_FROM_API_SERVER and RAY_MAX_LIMIT_FROM_DATA_SOURCE on the head."
            raise DashboardError(f"{self._url} listed only {len(rows)} of its {total} nodes. {advice}")
        return rows

    def _list(self, limit: int) -> tuple[list[dict[str, Any]], int]:
        body = self._get(f"/api/v0/nodes?limit={limit}&detail=1")
        try:
            answer = json.loads(body)["data"]["result"]
            return [dict(row) for row in answer["result"]], int(answer["total"])
        except (ValueError, KeyError, TypeError):
            raise DashboardError(f"{self._url} did not answer with a node list. Is it Ray's dashboard?") from None

    def _get(self, path: str) -> bytes:
        try:
            with open_url(self._url + path, headers=dict(self._headers), **self._settings) as response:
                return bytes(response.read(_MOST_BYTES))
        except HTTPError as error:
            if error.code not in (401, 403):
                advice = " It redirects: set url to the final address." if 300 <= error.code < 400 else ""
                raise DashboardError(f"{self._url} answered HTTP {error.code}.{advice}") from None
            if self._headers:
                raise DashboardError(f"{self._url} refused the token (HTTP {error.code}).") from None
        except (OSError, ValueError) as error:
            raise DashboardError(f"cannot reach {self._url}: {getattr(error, 'reason', error)}.") from None
        except HTTPException as error:
            raise DashboardError(f"{self._url} gave no proper HTTP answer ({type(error).__name__}).") from None
        # Only now: a cluster with authentication switched off refuses a request that carries a token.
        token = self._find_token()
        if not re.fullmatch(r"[!-~]+", token):
            raise DashboardError(f"{self._url} wants a token, and ours is empty or is not one word of ASCII.")
        self._headers = {"Authorization": f"Bearer {token}"}
        return self._get(path)
