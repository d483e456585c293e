"""The service's log: one JSON object a line, on standard error."""

import json
import logging
from datetime import UTC, datetime

from idleness import Run
from idleness.records.runs import Kind
from idleness_adapters.text import sentences

log = logging.getLogger("idleness")

_EXTRAS = ("workspace", "run", "kind", "phase", "reason", "url", "tokenFile")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: value for name in _EXTRAS if (value := getattr(record, name, None)) is not None},
        }
        if record.exc_info:
            line["trace"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(level.upper())
    # It warns of each malformed request, so anybody could fill the log.
    logging.getLogger("uvicorn").setLevel(logging.ERROR)


def log_run(run: Run) -> None:
    """A listener for `SleepController.on_run`."""
    level = logging.DEBUG if run.kind is Kind.SWEEP else logging.INFO
    facts = {"workspace": run.workspace_id, "run": run.id, "kind": run.kind, "phase": run.phase}
    message = f"{run.kind} {run.phase}: {sentences.outcome(run)}".removesuffix(": ")
    log.log(level, "%s", message, extra=facts | {"reason": run.reason})
