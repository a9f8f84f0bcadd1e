"""OpenTelemetry spans. With no tracer provider they cost one comparison."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from opentelemetry import propagate, trace

from onemoment.errors import OnemomentError

_tracer = trace.get_tracer("onemoment")
_NO_SPAN = contextlib.nullcontext(trace.INVALID_SPAN)


def is_tracing() -> bool:
    return type(trace.get_tracer_provider()) not in (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


def request_span(
    method: str, headers: Mapping[bytes, bytes]
) -> contextlib.AbstractContextManager[trace.Span]:
    """The span of one HTTP request, inside the caller's trace if it sent `traceparent`."""
    carrier = {
        name: headers[name.encode()].decode("latin-1")
        for name in ("traceparent", "tracestate")
        if name.encode() in headers
    }
    return _tracer.start_as_current_span(
        method, propagate.extract(carrier), trace.SpanKind.SERVER, record_exception=False
    )


class Spans:
    """Opens spans if a provider was set before this was made."""

    def __init__(self) -> None:
        self._on = is_tracing()

    def of(self, verb: str, target: str, agent: str) -> contextlib.AbstractContextManager[trace.Span]:
        return _span(verb, target, agent) if self._on else _NO_SPAN


@contextlib.contextmanager
def _span(verb: str, target: str, agent: str) -> Iterator[trace.Span]:
    # An error's text may quote a parameter, so only its code is recorded.
    with _tracer.start_as_current_span(
        f"{verb} {target}",
        attributes={"onemoment.agent": agent},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Exception as error:
            code = error.code if isinstance(error, OnemomentError) else "internal_error"
            span.set_attribute("error.type", code)
            span.set_status(trace.StatusCode.ERROR)
            raise


@contextlib.contextmanager
def exporting_spans() -> Iterator[None]:
    """Send spans over OTLP/HTTP if the standard variables name an endpoint, and flush them on exit."""
    if not (os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT") or os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        yield
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError as error:
        raise OnemomentError(
            "missing_extra",
            "An OTLP endpoint is set, but the OpenTelemetry SDK is not installed.",
            'Install "onemoment[otel]", or unset OTEL_EXPORTER_OTLP_ENDPOINT.',
        ) from error
    name = os.getenv("OTEL_SERVICE_NAME", "onemoment")
    provider = TracerProvider(resource=Resource.create({"service.name": name}), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()
