"""A service set up as for production: keys required, tight limits, spans exported, debug logs."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from onemoment.errors import OnemomentError
from onemoment.http.settings import Settings
from tests.doors.service import Service, bearer, problem, status_of
from tests.support.waiting import until

OPERATOR_KEY = "the-first-operator-key-of-this-test"
OPERATOR = bearer(OPERATOR_KEY)
AT_ONCE, PER_S = 3, 10


@pytest.fixture(scope="module")
def collector():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            server.spans += [span for r in batch.resource_spans for s in r.scope_spans for span in s.spans]
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def exposed(bank, service, collector):
    with Service(
        bank,
        ONEMOMENT_REQUIRE_KEY="true",
        ONEMOMENT_OPERATOR_KEY=OPERATOR_KEY,
        ONEMOMENT_ALLOWED_HOSTS="decide.example",
        ONEMOMENT_ALLOWED_ORIGINS="https://console.example",
        ONEMOMENT_CONCURRENT_REQUESTS_MAX=str(AT_ONCE),
        ONEMOMENT_REQUESTS_PER_S_MAX=str(PER_S),
        ONEMOMENT_BODY_TIMEOUT_MS="300",
        ONEMOMENT_LOG_LEVEL="debug",
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.server_port}",
        OTEL_BSP_SCHEDULE_DELAY="50",
        NO_PROXY="127.0.0.1",
    ) as started:
        yield started.ready()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "decide.example"])
def test_no_setting_makes_a_service_keyless_beyond_loopback(host):
    assert Settings.from_environment(host, {"ONEMOMENT_REQUIRE_KEY": "false"}).require_key
    assert not Settings.from_environment("127.0.0.1", {}).require_key


@pytest.mark.parametrize(
    ("variable", "text"),
    [("OPERATOR_KEY", "hunter2"), ("NESTING_MAX", "0"), ("BODY_BYTES_MAX", "1MB"), ("REQUIRE_KEY", "maybe")],
)
def test_a_bad_setting_is_named_and_not_quoted(variable, text):
    with pytest.raises(OnemomentError, match=f"ONEMOMENT_{variable}") as raised:
        Settings.from_environment("localhost", {f"ONEMOMENT_{variable}": text})
    assert text not in raised.value.message


def test_the_first_key_comes_from_the_environment(exposed):
    assert problem(exposed.post_read(1)) == (401, "key_required")
    assert problem(exposed.http.get("/metrics")) == (401, "key_required")
    assert exposed.http.get("/v1/sign-in", headers=OPERATOR).json()["name"] == "env-operator"
    assert exposed.post_read(1, OPERATOR).status_code == 200


def test_named_hosts_and_origins(exposed, bank):
    key = bearer(bank.key())
    named = {"Host": "decide.example:443", "Origin": "https://console.example"}
    assert exposed.post_read(1, key | named).status_code == 200
    assert problem(exposed.post_read(1, key | {"Host": "other.example"})) == (421, "unknown_host")


def test_overload_is_shed_while_the_others_still_wait(exposed, bank):
    key = bank.key()
    with bank.holding_reads():
        waiting = [exposed.send_read(1, f"Authorization: Bearer {key}\r\n") for _ in range(AT_ONCE)]
        until(lambda: bank.held_reads() == AT_ONCE, "the reads to wait")
        shed = exposed.post_read(1, bearer(key))
        assert (problem(shed), shed.headers["retry-after"]) == ((503, "overloaded"), "1")
        assert exposed.http.get("/healthz").status_code == 200
    assert [status_of(caller) for caller in waiting] == [200] * AT_ONCE
    assert exposed.post_read(1, bearer(key)).status_code == 200


def test_one_agents_rate_does_not_limit_another(exposed, bank):
    hasty, other = bearer(bank.key()), bearer(bank.key())
    replies = (exposed.http.get("/v1/sign-in", headers=hasty) for _ in range(1_000))
    passed, limited = next((count, reply) for count, reply in enumerate(replies) if reply.status_code != 200)
    assert passed >= PER_S
    assert (problem(limited), limited.headers["retry-after"]) == ((429, "rate_limited"), "1")
    assert exposed.post_read(1, other).status_code == 200


def test_a_body_that_never_ends_gives_up_its_place(exposed, bank):
    slow = exposed.send_raw("/v1/contexts/echo", b"{", 100, f"Authorization: Bearer {bank.key()}\r\n")
    assert status_of(slow) == 408


def test_spans_join_the_callers_trace_and_the_log(exposed, bank, collector, account):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = bearer(bank.key()) | {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}
    done = exposed.post_act(exposed.receipt(account, headers), headers=headers).json()

    def in_trace():
        found = {span.name: span for span in collector.spans if span.trace_id.hex() == trace}
        return len(found) == 4 and found

    spans = until(in_trace, "the spans to be exported")
    assert spans["read credit_limit"].parent_span_id == spans["POST /v1/contexts/credit_limit"].span_id
    facts = {each.key: each.value.string_value for each in spans["act raise_limit"].attributes}
    assert (facts["onemoment.outcome"], facts["onemoment.action_id"]) == ("committed", done["action_id"])
    [logged] = [event for event in exposed.events() if event.get("action_id") == done["action_id"]]
    assert logged["trace_id"] == trace


def test_no_key_reaches_a_log_a_span_or_an_error(exposed, bank, collector):
    key = bank.key()
    replies = [
        exposed.post_read(1, bearer(key + "x")),
        exposed.post_read(key, bearer(key)),
        exposed.http.post(f"/v1/contexts/{OPERATOR_KEY}", headers=OPERATOR),
        exposed.http.delete(f"/{key}?key={key}", headers=OPERATOR),
    ]
    until(lambda: any(span.name == "DELETE other" for span in collector.spans), "the last span")
    everything = "".join(reply.text for reply in replies) + exposed.log() + str(collector.spans)
    assert '"status": 401' in exposed.log()
    assert key[12:] not in everything and OPERATOR_KEY not in everything
