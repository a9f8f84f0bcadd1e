"""Logs on stderr: JSON lines for a collector, or plain text at a terminal."""

import json
import logging
import os
import sys
from datetime import UTC, datetime
from typing import Any

from opentelemetry import trace

from onemoment.errors import OnemomentError, suggest
from onemoment.telemetry.redaction import redact

_STANDARD = {*logging.makeLogRecord({}).__dict__, "message", "asctime", "color_message"}


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """What the caller passed as `extra`."""
    return {
        name: value if isinstance(value, int | float) else redact(str(value))
        for name, value in record.__dict__.items()
        if name not in _STANDARD and value is not None
    }


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(record.getMessage()),
            **_fields(record),
        }
        if (span := trace.get_current_span().get_span_context()).is_valid:
            line["trace_id"] = trace.format_trace_id(span.trace_id)
        if record.exc_info:
            line["exception"] = redact(self.formatException(record.exc_info))
        return json.dumps(line)


class PlainText(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Values are quoted, so that a caller's text cannot forge a line.
        fields = "".join(f" {name}={json.dumps(value)}" for name, value in _fields(record).items())
        line = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname.lower():7} {record.getMessage()}"
        trail = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        return redact(line) + fields + redact(trail)


def _choice(variable: str, default: str, choices: tuple[str, ...]) -> str:
    value = (os.environ.get(variable) or default).lower()
    if value not in choices:
        raise OnemomentError("invalid_setting", f'{variable} cannot be "{value}".', suggest(value, choices))
    return value


def configure_logs() -> None:
    """Follow ONEMOMENT_LOG_FORMAT and ONEMOMENT_LOG_LEVEL. Libraries are heard from warnings up."""
    shape = _choice("ONEMOMENT_LOG_FORMAT", "text" if sys.stderr.isatty() else "json", ("json", "text"))
    level = _choice("ONEMOMENT_LOG_LEVEL", "info", ("debug", "info", "warning", "error"))
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLines() if shape == "json" else PlainText())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for package in ("onemoment", "onemoment_cdc"):
        logging.getLogger(package).setLevel(level.upper())
