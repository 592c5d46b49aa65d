"""Whether the standard OTEL_* variables ask for tracing."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pdp.core.names import quoted
from pdp.live.state import State

if TYPE_CHECKING:
    from pdp.engine.tracing import CallTracer

_SCHEMES = "http://", "https://"


def tracer_for(environ: Mapping[str, str], state: State) -> "CallTracer | None":
    """Platforms put these variables in every pod, so one that cannot be followed is a warning and stops nothing."""

    def otlp(name: str) -> str:
        return environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")

    exporter = environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or ("otlp" if otlp("ENDPOINT") else "none")
    protocol = otlp("PROTOCOL").strip() or "http/protobuf"
    if exporter == "none" or environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    if "otlp" not in exporter.split(","):
        fault = f"OTEL_TRACES_EXPORTER is {quoted(exporter)}, and only otlp is supported"
    elif protocol not in ("grpc", "http/protobuf"):
        fault = f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not {quoted(protocol)}"
    elif protocol != "grpc" and not (otlp("ENDPOINT").strip().lower() or "http://").startswith(_SCHEMES):
        fault = "OTEL_EXPORTER_OTLP_ENDPOINT must begin with http:// or https://"
    else:
        if "tracecontext" not in (environ.get("OTEL_PROPAGATORS", "").strip().lower() or "tracecontext"):
            state.warners.append(lambda: ["OTEL_PROPAGATORS is not followed: spans join a trace by traceparent"])
        try:
            from pdp.engine.tracing import CallTracer

            return CallTracer(protocol, state.clock.monotonic)
        except ImportError:
            fault = "they need the otel extra: in the checkout, run pip install '.[otel]'"
        except (ValueError, OSError) as error:
            fault = f"an OTEL_* variable cannot be used: {error}"
    state.warners.append(lambda: [f"no spans are sent: {fault}"])
    return None
