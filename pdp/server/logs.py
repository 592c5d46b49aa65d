"""The server's own log, on standard error: JSON lines, or plain ones on a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if sys.stderr.isatty():
            return " ".join(
                [time[11:19], f"{level:7}", message, *(f"{name}={value}" for name, value in fields.items())]
            )
        return json.dumps({"time": time, "level": level, "message": message, **fields}, default=str)


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("pdp").setLevel(logging.INFO)
    # They repeat, with hosts and SQL, what the store already reports without.
    for name in ("sqlalchemy", "psycopg"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
