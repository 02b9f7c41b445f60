"""The gateway's own pages: the live page, the state that it draws, and the metrics."""

import asyncio
import time
from importlib.resources import files
from typing import Any

from aiohttp import web

from paceline import savings
from paceline.gateway import metrics
from paceline.gateway.routes import Routes
from paceline.gateway.tally import LINE_FULL, Refused, Tally
from paceline.governor.status import PoolStatus
from paceline.providers.cures import CURES
from paceline.quota import SECOND, spell_duration

SHOWN_POOLS = 50
SHOWN_LENGTH = 200  # of a name that a caller chose

_WAIT_LONGER = "The wait was longer than the call allowed. Raise its timeout or max_wait, or spend less quota."
_FILES = {
    "/": ("index.html", "text/html"),
    "/paceline/page.css": ("page.css", "text/css"),
    "/paceline/page.js": ("page.js", "text/javascript"),
}
PATHS = {*_FILES, "/paceline/state", "/metrics"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Views:
    def __init__(self, routes: Routes, tally: Tally, saved: savings.Tally | None) -> None:
        self._routes, self._tally, self._saved = routes, tally, saved

    async def show(self, path: str) -> web.Response:
        if path in _FILES:
            name, kind = _FILES[path]
            text = files(__package__).joinpath("page", name).read_text(encoding="utf-8")
            return web.Response(text=text, content_type=kind, headers=_HEADERS)
        saved = await asyncio.to_thread(self._saved.saved) if self._saved else []  # pricing may be slow
        pools = {name: upstream.pacer.pools() for name, upstream in self._routes.upstreams.items()}
        if path == "/metrics":
            body = metrics.render(self._tally, pools, saved).encode()
            return web.Response(body=body, headers=_HEADERS | {"content-type": metrics.CONTENT_TYPE})
        return web.json_response(self._state(pools, saved), headers=_HEADERS)

    def _state(self, pools: dict[str, list[PoolStatus]], saved: list[savings.Saved]) -> dict[str, Any]:
        tally = self._tally
        every = [(upstream, pool) for upstream, some in pools.items() for pool in some]
        busiest = sorted(every, key=lambda entry: (entry[1].waiting, entry[1].in_flight), reverse=True)[:SHOWN_POOLS]
        return {
            "waiting": sum(pool.waiting for _, pool in every),
            "in_flight": sum(pool.in_flight for _, pool in every),
            "answered": tally.total("answered"),
            "refused": tally.refusals.total(),
            "turned_away": tally.total("turned_away") + tally.rejected[LINE_FULL],
            "throughput": tally.throughput(),
            "pools": [_pool(*entry) for entry in sorted(busiest, key=lambda entry: (entry[0], entry[1].name))],
            "more_pools": len(every) - len(busiest),
            "refusals": [_refusal(run) for run in tally.recent],
            "saved": [*map(_saved, [*saved, savings.add_up(saved)])] if self._saved else None,
            "advice": self._saved.advice if self._saved else "",
            "prefix": "" if self._routes.default else f"/{next(iter(pools))}",
        }


def _spell(seconds: float) -> str:
    return spell_duration(round(seconds * SECOND)) if seconds > 0 else ""


def _pool(upstream: str, pool: PoolStatus) -> dict[str, Any]:
    caps = [
        {
            "name": status.cap.name,
            "amount": status.cap.amount,
            "left": status.left,
            "origin": status.cap.origin,
            "resets_in": _spell(status.clears_in),
            "binds": bool(pool.waiting) and status.cap.name == pool.waiting_on,
        }
        for status in pool.caps
    ]
    return {
        "upstream": upstream,
        "host": pool.host,
        "account": pool.account[:SHOWN_LENGTH],
        "group": pool.group[:SHOWN_LENGTH],
        "waiting": pool.waiting,
        "waiting_on": pool.waiting_on,
        "in_flight": pool.in_flight,
        "paused_for": _spell(pool.paused_for),
        "caps": caps,
    }


def _refusal(run: Refused) -> dict[str, Any]:
    return {
        "kind": run.kind,
        "count": run.count,
        "where": run.where[:SHOWN_LENGTH],
        "by": "Refused by the provider" if run.by_provider else "Turned away by the gateway",
        "ago": _spell(max(1, round(time.monotonic() - run.at))),
        "cure": CURES[run.kind] if run.by_provider or not run.kind.endswith("_rate") else _WAIT_LONGER,
    }


def _saved(one: savings.Saved) -> dict[str, Any]:
    return {"switch": one.switch, "applied": one.applied, "calls": one.calls, "tokens": one.tokens, "money": one.money}
