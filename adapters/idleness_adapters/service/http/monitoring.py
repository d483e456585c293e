"""Health, and Prometheus metrics. Gauges describe the whole fleet; counters count what this replica did."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import product

from fastapi import APIRouter, Depends, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)

from idleness import Phase, Reason, Run, StoreError
from idleness.controller.controller import Summary
from idleness.decisions.depth import Depth
from idleness.durations import SECOND, Duration
from idleness.evidence.leases import Bound
from idleness.records.runs import GATES, Action, Category, Kind, Refusal, Trigger
from idleness.records.schedule import Attention
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.service.gateway.gateway import Gateway
from idleness_adapters.service.http.auth import bearer

_WAKE_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_ENDINGS = Phase.COMPLETED, Phase.ABORTED, Phase.FAILED, Phase.BUDGET_CONTINUATION
_ADMISSION = "admission"
_ABORTED_AT = _ADMISSION, *GATES, Action.STOP


class Metrics:
    """Every label comes from a closed list, so no caller can add a series."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, "idleness", registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "idleness", registry=registry)

        self._states = gauge("workspaces", "Workspaces, by state.", "state")
        self._blocked = gauge("blocked_workspaces", "Awake workspaces, by what holds them.", "reason")
        self._flagged = gauge("flagged_workspaces", "Workspaces that need attention.", "attention")
        self._slept = gauge("slept_seconds", "Time asleep, summed over all workspaces, deleted ones too.")
        self._paused = gauge("paused", "1 while scheduled sleeps are paused.")
        self._writable = gauge("store_writable", "1 if this replica can write to its store.")
        self._runs = counter("runs", "Runs that have ended.", "kind", "phase")
        self._aborts = counter("sleep_aborts", "Aborted sleeps, by where and why.", "gate", "reason")
        self._failures = counter("run_failures", "Failed runs.", "kind", "category")
        self._lapses = counter("lapsed_leases", "Leases that had lapsed when their workspace slept.", "bound")
        self._losses = counter("losses", "Stops that ended work or lost some state, by cause.", "trigger")
        self._wakes = Histogram(
            "idleness_wake_seconds", "How long a wake took.", registry=registry, buckets=_WAKE_BUCKETS
        )
        self._prompt_waits = Histogram(
            "idleness_prompt_wait_seconds",
            "From a prompt to a sleeping workspace until its agent has it.",
            ["depth"],
            registry=registry,
            buckets=_WAKE_BUCKETS,
        )
        # A series that first appears at 1 shows no increase, so an alert would miss the first failure.
        series: list[tuple[Counter | Histogram, *tuple[Iterable[str], ...]]] = [
            (self._runs, Kind, _ENDINGS),
            (self._aborts, _ABORTED_AT, [*(each for each in Reason if not each.idle), *Refusal]),
            (self._failures, Kind, Category),
            (self._losses, Trigger),
            (self._prompt_waits, (Depth.FROZEN, Depth.STOPPED)),
            (self._lapses, [bound for bound in Bound if bound is not Bound.UNTIL]),
        ]
        for each, *values in series:
            for labels in product(*values):
                each.labels(*labels)

    def count(self, run: Run) -> None:
        self._runs.labels(run.kind, run.phase).inc()
        if run.failure:
            self._failures.labels(run.kind, run.failure.category).inc()
        elif run.phase is Phase.ABORTED and run.kind is Kind.SLEEP:
            self._aborts.labels(run.receipts[-1].action if run.receipts else _ADMISSION, run.reason).inc()
        elif run.phase is Phase.COMPLETED:
            self._losses.labels(run.trigger).inc(bool(run.lost))
            for lapse in run.lapsed:
                self._lapses.labels(lapse.bound).inc()
            if run.checkpoint is Action.WAKE:
                self._wakes.observe((run.at - run.created_at) / SECOND)

    def count_prompt(self, depth: Depth, waited: Duration) -> None:
        self._prompt_waits.labels(depth).observe(waited / SECOND)

    def render(self, summary: Summary, *, writable: bool) -> bytes:
        self._writable.set(writable)
        for state, count in summary.states.items():
            self._states.labels(state).set(count)
        for reason in Reason:
            if not reason.idle:
                self._blocked.labels(reason).set(summary.reasons.get(reason, 0))
        for attention in Attention:
            self._flagged.labels(attention).set(summary.attention.get(attention, 0))
        self._slept.set(summary.slept_for / SECOND)
        self._paused.set(summary.paused)
        return generate_latest(self._registry)


def monitoring_routes(fleet: LocalFleet, gateway: Gateway | None) -> APIRouter:
    router, metrics = APIRouter(tags=["monitoring"]), Metrics()
    fleet.controller.on_run(metrics.count)
    if gateway:
        gateway.on_prompt_delivered = metrics.count_prompt

    @router.head("/healthz", include_in_schema=False)
    @router.get("/healthz")
    async def get_health() -> dict[str, str]:
        """200 if the store can be read and written. It needs no token."""
        await fleet.controller.check_store()
        return {"status": "ok"}

    @router.get("/metrics", dependencies=[Depends(bearer)], response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        writable = False
        with suppress(StoreError):  # On a full disk no run can be recorded, and so none is counted as failed.
            await fleet.controller.check_store()
            writable = True
        return Response(
            metrics.render(await fleet.summary(), writable=writable), media_type=CONTENT_TYPE_LATEST
        )

    return router
