"""Contexts, actions and their errors over HTTP."""

import json
import shutil
import subprocess

import jsonschema
import pytest

from tests.doors.service import CARD, LARGE_ID, problem
from tests.support.postgres import run, value


def fits(service, path, response):
    """The reply, once it is shown to fit the OpenAPI document."""
    operation = service.http.get("/openapi.json").json()["paths"][path]["post"]
    assert response.status_code == 200, response.text
    jsonschema.validate(
        response.json(), operation["responses"]["200"]["content"]["application/json"]["schema"]
    )
    return response.json()


def echo(service, **params):
    response = service.http.post("/v1/contexts/echo", json={"params": params})
    return fits(service, "/v1/contexts/echo", response)["sections"]["said"]


def test_a_change_refuses_and_the_fresh_context_commits_once_it_is_safe(service, bank, account):
    def act(receipt):
        return fits(service, "/v1/actions/raise_limit", service.post_act(receipt))

    seen = fits(service, "/v1/contexts/credit_limit", service.post_read(account))
    bank.flag(account)
    refused = act(seen["receipt"])
    assert (refused["outcome"], refused["refusal"]["kind"]) == ("refused", "changed")
    assert act(refused["context"]["receipt"])["refusal"]["guard"] == "not_flagged"
    bank.clear_flags(account)
    done = act(service.receipt(account))
    assert done["outcome"] == "committed"
    assert done["context"]["sections"]["account"]["credit_limit"] == "6000"


def test_sections_are_typed_in_openapi(service):
    operation = service.http.get("/openapi.json").json()["paths"]["/v1/contexts/credit_limit"]["post"]
    schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
    reply = service.post_read(1).json()
    jsonschema.validate(reply, schema)
    reply["sections"]["account"]["credit_limit"] = 5000.1
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(reply, schema)


def test_m1_large_ids_and_numerics_are_exact_strings(service):
    sections = service.post_read(LARGE_ID).json()["sections"]
    account = sections["account"]
    assert (account["id"], account["credit_limit"], account["card"]) == (str(LARGE_ID), "5000.10", CARD)
    assert sections["flags"] == []


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_m1_a_javascript_client_loses_no_digit(service):
    script = """const body = JSON.stringify({params: {account_id: process.argv[2]}});
        fetch(process.argv[1], {method: "POST", body})
        .then(reply => reply.json()).then(reply => console.log(JSON.stringify(reply.sections)))"""
    command = ["node", "-e", script, f"{service.url}/v1/contexts/credit_limit", str(LARGE_ID)]
    sections = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert sections == service.post_read(LARGE_ID).json()["sections"]


def test_a_number_in_a_request_keeps_every_digit(service):
    body = b'{"params": {"question": "", "amount": 0.12345678901234567890123}}'
    said = service.http.post("/v1/contexts/echo", content=body).json()["sections"]["said"]
    assert said["amount"] == "0.12345678901234567890123"


@pytest.mark.parametrize("text", ["123", "[1]", "null", "'; DROP TABLE x; --", '\\u0000 "[[[{{' * 40, "é😀"])
def test_m2_text_stays_text(service, text):
    assert echo(service, question=text)["question"] == text


def test_several_contexts_share_a_receipt(service, account):
    reads = [{"context": "credit_limit", "params": {"account_id": n}} for n in (1, account)]
    several = fits(service, "/v1/contexts", service.http.post("/v1/contexts", json={"reads": reads}))
    assert problem(service.post_act(several["receipt"]))[1] == "ambiguous_receipt"
    done = service.post_act(several["reads"][1]["receipt"]).json()
    assert done["context"]["sections"]["account"]["id"] == str(account)


def test_freshness_is_passed_on(service, bank, account):
    bank.flag(account)
    seen = service.post_read(account, freshness="now").json()
    assert len(seen["sections"]["flags"]) == 1
    reached = {
        "at_least": {"bank": seen["stamp"]["sources"]["bank"]["position"]},
        "max_staleness_ms": 600_000,
    }
    assert service.post_read(account, freshness=reached).status_code == 200
    assert problem(service.post_read(account, freshness={"at_least": {"shop": "0/1"}}))[0] == 422


def test_idempotency_keys_and_dry_runs(service, bank, account):
    receipt, key = service.receipt(account), {"Idempotency-Key": f"k{account}"}
    assert service.post_act(receipt, dry_run=True).json()["refusal"]["code"] == "dry_run"
    first = service.post_act(receipt, headers=key).json()
    again = service.post_act(receipt, idempotency_key=f"k{account}").json()
    assert (again["action_id"], again["repeated"]) == (first["action_id"], True)
    assert problem(service.post_act(receipt, "9000", key))[1] == "key_reused"
    assert problem(service.post_act(receipt, headers=key, idempotency_key="other")) == (
        422,
        "invalid_request",
    )
    assert bank.commits(account) == 1


def test_quote_confirm_commit(service, bank, account):
    talk = {"Onemoment-Conversation": f"talk/{account}"}
    receipt = service.receipt(account, talk)
    quoted = fits(
        service, "/v1/actions/buy_limit/quote", service.post_act(receipt, "6000", talk, "buy_limit/quote")
    )
    assert quoted["effect"] == {"fee": {"amount": "60.00"}}
    confirm = f"/v1/quotes/{quoted['quote']}/confirm"
    assert problem(service.http.post(confirm)) == (404, "unknown_quote")  # Not in that conversation.
    confirmed = service.http.post(confirm, json={"confirmed_by": "customer 7"}, headers=talk)
    assert fits(service, "/v1/quotes/{quote}/confirm", confirmed)["effect"] == quoted["effect"]
    assert service.post_act(receipt, "6000", talk, "buy_limit").json()["outcome"] == "committed"


def test_a_conversation_binds_once_and_hides_the_parameter(service, account):
    path, talk = f"/v1/conversations/talk/{account}", {"Onemoment-Conversation": f"talk/{account}"}

    def offered(headers):
        tools = service.http.get("/v1/tools", headers=headers).json()["tools"]
        return {tool["name"]: list(tool["input_schema"]["properties"]) for tool in tools}

    assert problem(service.http.post("/v1/contexts/own_accounts", headers=talk)) == (403, "unbound_parameter")
    assert service.http.put(path, json={"bind": {"customer_id": 7, "account_id": 7}}).status_code == 200
    assert problem(service.http.put(path, json={"bind": {"customer_id": 8}}))[0] == 409
    assert service.http.get(path).json()["bound"] == {"customer_id": "7", "account_id": "7"}
    own = service.http.post("/v1/contexts/own_accounts", headers=talk).json()
    assert own["sections"]["accounts"] == [{"id": "7"}]
    assert problem(service.post_read(8, talk)) == (403, "bound_parameter")
    assert (offered({})["credit_limit"], offered(talk)["credit_limit"]) == (["account_id"], [])
    assert offered({})["own_accounts"] == []


def test_a_paused_action_is_refused_until_it_is_live(service, account):
    receipt = service.receipt(account)
    service.http.put("/v1/actions/raise_limit/mode", json={"mode": "paused"})
    try:
        assert service.post_act(receipt).json()["refusal"]["code"] == "action_paused"
    finally:
        service.http.put("/v1/actions/raise_limit/mode", json={"mode": "live"})
    assert service.post_act(receipt).json()["outcome"] == "committed"


def test_unknown_foreign_and_expired_receipts(service, bank, account):
    assert problem(service.post_act("made-up"))[1] == "unknown_receipt"
    receipt = service.receipt(account)
    assert problem(service.post_act(receipt, headers={"Onemoment-Agent": "other"}))[1] == "foreign_receipt"
    assert problem(service.post_act(receipt, conversation="other"))[1] == "foreign_receipt"
    run(
        bank.store_url,
        "UPDATE onemoment.receipt_log SET created_at = created_at - interval '1 day',"
        " clock = clock - interval '1 day' WHERE id = %s",
        [receipt],
    )
    expired = service.post_act(receipt).json()
    assert expired["refusal"]["code"] == "receipt_expired"
    assert bank.commits(account) == 0
    assert service.post_act(expired["context"]["receipt"]).json()["outcome"] == "committed"


READ, ACT = "POST /v1/contexts/credit_limit", "POST /v1/actions/raise_limit"


@pytest.mark.parametrize(
    ("route", "body", "status", "code", "names"),
    [
        (READ, b'{"params": {"account_id": 999999}}', 404, "not_found", "account"),
        (READ, b'{"params": {"account_id": "seven"}}', 422, "invalid_parameter", "account_id"),
        (READ, b'{"params": {"account_id": [7]}}', 422, "invalid_parameter", "account_id"),
        (READ, b'{"params": {"account_id": 99999999999999999999}}', 422, "invalid_parameter", "account_id"),
        (READ, b'{"params": {"acount_id": 7}}', 422, "invalid_parameter", "account_id"),
        (READ, b"", 422, "invalid_parameter", "account_id"),
        (READ, b'{"account_id": 7}', 422, "invalid_request", "params"),
        (READ, b'{"params": [7]}', 422, "invalid_request", "params"),
        (READ, b'{"freshness": "soon"}', 422, "invalid_request", "freshness"),
        (READ, b'{"freshness": {"at_least": {"bank": "x"}}}', 422, "invalid_request", "at_least"),
        (READ, b'{"params": {"account_id": "\\u0000"}}', 422, "invalid_request", "NUL"),
        (READ, b'{"params": {"account_id": 1e99999999999999999999}}', 422, "invalid_request", "range"),
        (READ, b'{"params": {"account_id": NaN}}', 400, "invalid_json", "JSON"),
        (READ, b'{"params": {"account_id": "\\ud800"}}', 400, "invalid_json", "JSON"),
        (READ, b'{"params": {"account_id": "\xff"}}', 400, "invalid_json", "JSON"),
        (READ, b'{"params": ', 400, "invalid_json", "JSON"),
        (ACT, b'{"params": {"new_limit": 1}}', 422, "invalid_request", "receipt"),
        (ACT, b'{"receipt": "r", "dryrun": true}', 422, "invalid_request", "dry_run"),
        ("POST /v1/contexts/credit_limt", b"{}", 404, "unknown_context", "credit_limit"),
        ("POST /v1/actions/raise_limt", b"{}", 404, "unknown_action", "raise_limit"),
        ("POST /v1/contexts", b'{"reads": []}', 422, "invalid_request", "reads"),
        ("PUT /v1/actions/raise_limit/mode", b'{"mode": "off"}', 422, "invalid_request", "mode"),
        ("GET /v1/conversations/%00", b"", 422, "invalid_request", "NUL"),
        ("GET /v1/contexts/credit_limit", b"", 405, "wrong_method", "openapi"),
        ("GET /nowhere", b"", 404, "unknown_route", "openapi"),
    ],
)
def test_a_mistake_is_a_problem_that_names_it(service, route, body, status, code, names):
    response = service.http.request(*route.split(), content=body)
    assert problem(response) == (status, code)
    assert names in response.json()["detail"] + response.json()["hint"]


@pytest.mark.parametrize("number", [b"1e999999", b"1e-999999", b"9" * 200_000], ids=["huge", "tiny", "long"])
def test_a_number_beyond_postgres_is_the_callers_mistake(service, number):
    response = service.http.post(
        "/v1/contexts/credit_limit", content=b'{"params": {"account_id": %s}}' % number
    )
    assert problem(response)[0] == 422


@pytest.mark.parametrize("new_limit", ["NaN", "Infinity", None, True, "6,000"])
def test_a_limit_that_is_no_number_is_rejected(service, bank, account, new_limit):
    assert problem(service.post_act(service.receipt(account), new_limit)) == (422, "invalid_parameter")
    assert value(bank.store_url, "SELECT count(*) FROM state.limits WHERE account_id = %s", [account]) == 0
