"""Host, Origin and CSRF."""

import httpx2
import pytest

from onemoment.access.keys import revoke_key
from tests.doors.service import bearer, problem
from tests.support.postgres import connect, run
from tests.support.waiting import until

MODE = ("PUT", "/v1/actions/raise_limit/mode")
LIVE = {"mode": "live"}


@pytest.fixture
def browser(service):
    """Behind a proxy, so that loopback vouches for nothing."""
    headers = {"Origin": service.url, "X-Forwarded-For": "192.0.2.1"}
    with httpx2.Client(base_url=service.url, headers=headers, trust_env=False) as client:
        yield client


@pytest.mark.parametrize("path", ["/v1/contexts/echo", "/mcp", "/v1/sign-in"])
def test_a_foreign_host_or_origin_is_refused(service, path):
    def refusal(headers):
        return problem(service.http.post(path, json={}, headers=headers))

    for host in ("rebound.example", "localhost.rebound.example", "127.0.0.1.rebound.example:80"):
        assert refusal({"Host": host}) == (421, "unknown_host")
    for origin in ("https://other.example", "null", "http://127.0.0.1:1", f"{service.url}.other.example"):
        assert refusal({"Origin": origin}) == (403, "foreign_origin")
    assert refusal({"Sec-Fetch-Site": "cross-site"}) == (403, "foreign_origin")


def test_our_own_pages_and_probes_pass(service):
    assert service.post_read(1, {"Origin": service.url}).status_code == 200
    assert service.post_read(1, {"Host": "[::1]:8000"}).status_code == 200
    assert service.http.get("/v1/sign-in", headers={"Sec-Fetch-Site": "cross-site"}).json()["name"] == "local"
    assert service.http.get("/readyz", headers={"Host": "pod-7.internal"}).status_code == 200


def test_a_cookie_alone_can_read_but_not_write(browser, bank):
    key = bank.key("operator")
    assert problem(browser.get("/v1/sign-in")) == (401, "key_required")
    signed_in = browser.post("/v1/sign-in", headers=bearer(key))
    cookie = signed_in.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and key not in cookie
    assert browser.get("/v1/sign-in").json() == signed_in.json()
    proof = {"Onemoment-CSRF": signed_in.json()["csrf"]}
    for headers in ({}, {"Onemoment-CSRF": "0" * 64}):
        assert problem(browser.request(*MODE, json=LIVE, headers=headers)) == (403, "csrf_failed")
        assert problem(browser.post("/v1/contexts/echo", headers=headers)) == (403, "csrf_failed")
    assert browser.request(*MODE, json=LIVE, headers=proof).status_code == 200

    copied = {"Cookie": cookie.split(";")[0]}
    assert browser.delete("/v1/sign-in", headers=proof).status_code == 204
    assert problem(browser.get("/v1/sign-in", headers=copied)) == (401, "key_required")


def test_a_sign_in_ends_with_its_key(browser, bank):
    name = browser.post("/v1/sign-in", headers=bearer(bank.key("analyst"))).json()["name"]
    assert browser.get("/metrics").status_code == 200
    with connect(bank.store_url) as store:
        revoke_key(store, name)
    until(lambda: browser.get("/metrics").status_code == 401, "the sign-in to end")


def test_a_sign_in_expires(browser, bank):
    browser.post("/v1/sign-in", headers=bearer(bank.key("analyst"))).raise_for_status()
    run(bank.store_url, "UPDATE onemoment.sign_ins SET expires_at = now()")
    assert browser.get("/v1/sign-in").status_code == 401
