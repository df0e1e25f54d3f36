"""The operator's own metrics. Those of services are in `service_metrics`."""

from collections.abc import Callable, Iterator

from prometheus_client import REGISTRY, Counter, Gauge, Info, Metric, disable_created_metrics
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from mcpfleet import __version__

disable_created_metrics()  # type: ignore[no-untyped-call]

Info("mcpfleet_build", "The operator's version.").info({"version": __version__})

LEADER = Gauge("mcpfleet_leader", "1 on the replica that writes status and workloads.")
WATCH_AGE = Gauge(
    "mcpfleet_watch_age_seconds", "Time since a watch last showed that it is alive.", ["resource"]
)
LOOP_LAG = Gauge("mcpfleet_event_loop_lag_seconds", "The longest stall of the event loop in the last minute.")
TASKS = Gauge("mcpfleet_tasks", "Tasks on the event loop.")
STATUS_WRITES = Counter("mcpfleet_status_writes", "Writes of an McpService's status.", ["outcome"])
EVENTS = Counter("mcpfleet_events", "Kubernetes Events, and those that the rate limit dropped.", ["outcome"])
ACCESS_REVIEWS = Counter(
    "mcpfleet_access_reviews", "Questions to the API server about callers.", ["kind", "outcome"]
)
APPROVALS = Counter("mcpfleet_approvals", "Approvals requested and decided.", ["namespace", "event"])
APPROVALS_PENDING = Gauge(
    "mcpfleet_approvals_pending", "Calls that wait for approval.", ["namespace", "name"]
)

# A series that first appears at 1 shows no increase to Prometheus.
for _outcome in ("ok", "error"):
    STATUS_WRITES.labels(_outcome)
for _outcome in ("ok", "error", "dropped"):
    EVENTS.labels(_outcome)


def export_lost_lines(kind: str, count: Callable[[], int]) -> None:
    class LostLines(Collector):
        def collect(self) -> Iterator[Metric]:
            summary = f"Lines of the {kind} dropped because their reader was blocked or gone."
            yield CounterMetricFamily(f"mcpfleet_{kind}_lost_lines", summary, count())

    REGISTRY.register(LostLines())
