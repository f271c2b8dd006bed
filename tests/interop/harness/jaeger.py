"""A real Jaeger. The packaged one is older than OTLP, so a relay hands it our spans in Zipkin's form."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.request import Request, urlopen

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from .isolation import require_loopback_only
from .process import environment
from .wait import until

# Jaeger's own ports, which are free in our network namespace.
QUERY = "http://127.0.0.1:16686"
ZIPKIN = "127.0.0.1:9411"


def fetch(url: str) -> Any:
    try:
        with urlopen(url) as response:
            return json.load(response)
    except OSError:
        return None


def as_zipkin(service: str, span: Span) -> dict[str, Any]:
    tags = {tag.key: tag.value.string_value or str(tag.value.int_value) for tag in span.attributes}
    tags["span.kind"] = Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_").lower()
    if span.status.code == Status.STATUS_CODE_ERROR:
        tags["error"] = "true"
    return ({"parentId": span.parent_span_id.hex()} if span.parent_span_id else {}) | {
        "traceId": span.trace_id.hex(),
        "id": span.span_id.hex(),
        "name": span.name,
        "timestamp": span.start_time_unix_nano // 1000,
        "duration": max(1, (span.end_time_unix_nano - span.start_time_unix_nano) // 1000),
        "localEndpoint": {"serviceName": service},
        "tags": tags,
    }


class Relay(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        spans: list[dict[str, Any]] = []
        for batch in export.resource_spans:
            service = next(
                it.value.string_value for it in batch.resource.attributes if it.key == "service.name"
            )
            spans += [as_zipkin(service, span) for scope in batch.scope_spans for span in scope.spans]
        body, headers = json.dumps(spans).encode(), {"Content-Type": "application/json"}
        urlopen(Request(f"http://{ZIPKIN}/api/v2/spans", body, headers)).close()
        self.send_response(200)
        self.end_headers()


@contextmanager
def jaeger(folder: Path) -> Iterator[str]:
    """Yields the OTLP endpoint."""
    require_loopback_only()
    command = ["jaeger-all-in-one", f"--collector.zipkin.host-port={ZIPKIN}"]
    with (
        (folder / "jaeger.log").open("w") as log,
        subprocess.Popen(command, env=environment(), stdout=log, stderr=log) as child,
        ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay,
    ):
        Thread(target=relay.serve_forever).start()
        try:
            until("Jaeger to serve", lambda: fetch(f"{QUERY}/api/services"))
            yield f"http://127.0.0.1:{relay.server_port}"
        finally:
            relay.shutdown()
            child.kill()
