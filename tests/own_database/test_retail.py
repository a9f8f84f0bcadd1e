"""The shop's support agent, with the shop captured and with it in the store's own database."""

import asyncio
import json
from decimal import Decimal

import pytest

from onemoment.core import Caller, Freshness, Read
from onemoment.errors import OnemomentError
from tests.support.locks import holding, until_waiting

pytestmark = [pytest.mark.own_database, pytest.mark.asyncio(loop_scope="module")]

MISTAKE = {"reason": "ordered by mistake"}


async def error_code(call):
    with pytest.raises(OnemomentError) as caught:
        await call
    return caught.value.code


async def for_exchange(customer):
    reads = [Read("order", {"order_id": customer.delivered}), Read("products", {"product_ids": [1]})]
    context = json.loads(await customer.shop.core.read_many(customer.caller, reads, Freshness(now=True)))
    items = [item["id"] for item in context["reads"][0]["sections"]["items"]]
    return context, {"item_ids": items, "variant_ids": [2, 2], "payment_method_id": customer.gift_card}


def balance(customer):
    return customer.shop.source("SELECT balance FROM payment_methods WHERE id = %s", [customer.gift_card])[0][
        0
    ]


async def test_only_a_captured_source_gets_a_slot(shop):
    slots = shop.source("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()")
    assert slots == [(0 if shop.in_place else 1,)]


async def test_the_customer_is_found_then_bound_once(shop):
    caller = Caller("support", "walk-in")
    assert await error_code(shop.read("customer", {}, caller)) == "unbound_parameter"
    assert await error_code(shop.read("customer", {"customer_id": 900}, caller)) == "unbound_parameter"
    found = await shop.read(
        "find_customer", {"email": "Customer900@example.com", "postcode": "10900"}, caller
    )
    await shop.core.bind(caller, found["sections"]["match"])
    await shop.core.bind(caller, {"customer_id": 900})
    assert await error_code(shop.core.bind(caller, {"customer_id": 901})) == "already_bound"
    assert await error_code(shop.core.bind(caller, {"customer": 900})) == "invalid_parameter"
    delivered = await shop.read("customer", {"status": "delivered"}, caller)
    assert delivered["sections"]["orders"] == [{"id": "2700", "status": "delivered", "total": "80.00"}]


async def test_a_conversation_cannot_reach_another_customer(shop, customer):
    other = await shop.new_customer()
    assert await error_code(customer.order(other.pending)) == "not_found"
    as_other = {"order_id": other.pending, "customer_id": other.id}
    assert await error_code(shop.read("order", as_other, customer.caller)) == "bound_parameter"

    theirs, move = await other.order(other.pending), {"address": "2 Hill Road"}
    assert await error_code(customer.act("change_address", theirs, move)) == "foreign_receipt"
    committed = await other.act("change_address", theirs, move)
    # Not even as a resend, whose reply would show the other customer's order.
    assert await error_code(customer.act("change_address", theirs, move)) == "foreign_receipt"
    recorded = shop.store("SELECT conversation FROM onemoment.ledger WHERE id = %s", [committed["action_id"]])
    assert recorded == [(other.caller.conversation,)]


async def test_a_write_returns_its_rows_and_a_context_that_shows_it(shop, customer):
    address = "1'; DROP TABLE orders; -- %s $1 :order_id"
    reply = await customer.act("change_address", await customer.order(customer.pending), {"address": address})
    assert reply["result"] == {"order": [{"id": str(customer.pending), "address": address}]}
    assert reply["context"]["sections"]["order"]["address"] == address
    assert shop.source("SELECT address FROM orders WHERE id = %s", [customer.pending]) == [(address,)]


async def test_a_cancellation_needs_a_yes_and_then_refunds_once(shop, customer):
    context = await customer.order(customer.pending)
    asked = await customer.act("cancel_order", context, MISTAKE)
    assert asked["refusal"]["code"] == "confirmation_required"
    assert asked["effect"] == {"refund": {"amount": "80.00", "payment_method_id": str(customer.card)}}
    assert (
        await error_code(shop.core.confirm(Caller("support", "elsewhere"), asked["quote"])) == "unknown_quote"
    )

    await shop.core.confirm(customer.caller, asked["quote"])
    other_reason = await customer.act("cancel_order", context, {"reason": "no longer needed"})
    assert other_reason["refusal"]["code"] == "confirmation_required"
    first, second = [await customer.act("cancel_order", context, MISTAKE) for _ in range(2)]
    assert (first["outcome"], second["repeated"], second["action_id"]) == (
        "committed",
        True,
        first["action_id"],
    )
    assert [payment["amount"] for payment in first["context"]["sections"]["payments"]] == ["80.00", "-80.00"]


async def test_one_yes_is_used_once(customer):
    to_gift_card, back = {"payment_method_id": customer.gift_card}, {"payment_method_id": customer.card}
    context = await customer.order(customer.pending)
    for params in (to_gift_card, back):
        await customer.agree("change_payment_method", context, params)
        context = (await customer.act("change_payment_method", context, params))["context"]
    again = await customer.act("change_payment_method", context, to_gift_card)
    assert again["refusal"]["code"] == "confirmation_required"


async def test_only_the_chosen_variants_price_needs_a_new_yes(shop, customer):
    shop.source("UPDATE variants SET price = 46 WHERE id = 2")
    context, params = await for_exchange(customer)
    assert (await customer.agree("exchange_items", context, params))["effect"]["charge"]["amount"] == "12.00"
    shop.source("UPDATE variants SET price = price + 1 WHERE id = 3")
    assert (await customer.act("exchange_items", context, params))["outcome"] == "committed"
    assert balance(customer) == 88

    other = await shop.new_customer()
    context, params = await for_exchange(other)
    await other.agree("exchange_items", context, params)
    shop.source("UPDATE variants SET price = 47 WHERE id = 2")
    refused = await other.act("exchange_items", context, params)
    assert refused["refusal"]["changes"] == [
        {"section": "charge", "column": "amount", "before": "12.00", "after": "14.00"}
    ]
    from_fresh_context = await other.act("exchange_items", refused["context"], params)
    assert (from_fresh_context["refusal"]["code"], balance(other)) == ("effect_changed", 100)
    await shop.core.confirm(other.caller, refused["quote"])
    assert (await other.act("exchange_items", refused["context"], params))["outcome"] == "committed"
    assert balance(other) == 86


async def test_a_price_that_changes_while_the_write_waits_needs_a_new_yes(shop, customer):
    context, params = await for_exchange(customer)
    await customer.agree("exchange_items", context, params)
    with holding(shop.source_url, "UPDATE variants SET price = price + 1 WHERE id = 2"):
        exchange = asyncio.create_task(customer.act("exchange_items", context, params))
        await until_waiting(shop.source_url)
    reply = await exchange
    assert (reply["refusal"]["code"], balance(customer)) == ("effect_changed", 100)
    await shop.core.confirm(customer.caller, reply["quote"])
    assert (await customer.act("exchange_items", reply["context"], params))["outcome"] == "committed"


async def test_an_action_needs_all_its_contexts_in_one_receipt(shop, customer):
    _, params = await for_exchange(customer)
    only_order = await customer.order(customer.delivered)
    assert await error_code(customer.act("exchange_items", only_order, params)) == "wrong_receipt"

    reads = [Read("order", {"order_id": id}) for id in (customer.pending, customer.also_pending)]
    both = json.loads(await shop.core.read_many(customer.caller, reads))
    assert await error_code(customer.act("change_address", both, {"address": "x"})) == "ambiguous_receipt"
    reply = await customer.act("change_address", both["reads"][1], {"address": "x"})
    assert reply["result"]["order"][0]["id"] == str(customer.also_pending)


async def two_orders_onto_one_gift_card(customer, waiting=1):
    params = {"payment_method_id": customer.gift_card}
    contexts = [await customer.order(id) for id in (customer.pending, customer.also_pending)]
    for context in contexts:
        await customer.agree("change_payment_method", context, params)
    lock = "SELECT FROM payment_methods WHERE id = %s FOR UPDATE"
    with holding(customer.shop.source_url, lock, [customer.gift_card]):
        moves = [asyncio.create_task(customer.act("change_payment_method", c, params)) for c in contexts]
        await until_waiting(customer.shop.source_url, waiting)
    return await asyncio.gather(*moves)


async def test_two_orders_cannot_overdraw_one_gift_card(customer):
    replies = await two_orders_onto_one_gift_card(customer)
    assert sorted(reply["outcome"] for reply in replies) == ["committed", "refused"]
    assert [reply["refusal"]["guard"] for reply in replies if reply["refusal"]] == ["enough_balance"]
    assert balance(customer) == Decimal("20.00")


async def test_control_without_locks_they_overdraw_it(shop, customer):
    with shop.without_locks():
        await two_orders_onto_one_gift_card(customer, waiting=2)
    assert balance(customer) == Decimal("-60.00")


async def test_an_agents_own_write_does_not_refuse_its_next(shop, customer):
    context = await customer.order(customer.pending)
    for address in ("2 Hill Road", "3 Hill Road", "4 Hill Road"):
        assert (await customer.act("change_address", context, {"address": address}))["outcome"] == "committed"
    shop.source("UPDATE orders SET address = 'set by the shop' WHERE id = %s", [customer.pending])
    refused = await customer.act("change_address", context, {"address": "5 Hill Road"})
    assert [(c["before"], c["after"]) for c in refused["refusal"]["changes"]] == [
        ("4 Hill Road", "set by the shop")
    ]


async def test_another_conversations_write_does_refuse(shop, customer):
    context = await customer.order(customer.pending)
    elsewhere = Caller("support", f"second-{customer.id}", {"customer_id": customer.id})
    theirs = await shop.read("order", {"order_id": customer.pending}, elsewhere)
    await shop.act("change_address", theirs, {"address": "2 Hill Road"}, elsewhere)
    refused = await customer.act("change_address", context, {"address": "3 Hill Road"})
    assert refused["refusal"]["code"] == "dependency_changed"


async def test_a_rejection_by_the_shop_undoes_every_statement(shop, customer):
    context = await customer.order(customer.pending)
    await customer.agree("cancel_order", context, MISTAKE)
    shop.source(f"ALTER TABLE payments ADD CHECK (order_id <> {customer.pending} OR amount > 0)")
    assert (await customer.act("cancel_order", context, MISTAKE))["refusal"]["code"] == "constraint_violated"
    assert shop.source("SELECT status::text FROM orders WHERE id = %s", [customer.pending]) == [("pending",)]


@pytest.mark.parametrize(("mode", "code"), [("paused", "action_paused"), ("shadow", "shadow")])
async def test_a_paused_or_shadowed_action_is_recorded_and_writes_nothing(shop, customer, mode, code):
    context, params = await customer.order(customer.pending), {"address": "2 Hill Road"}
    await shop.core.set_mode("change_address", mode, "test")
    try:
        reply = await customer.act("change_address", context, params)
    finally:
        await shop.core.set_mode("change_address", "live", "test")
    assert shop.store("SELECT code FROM onemoment.ledger WHERE id = %s", [reply["action_id"]]) == [(code,)]
    assert (await customer.order(customer.pending))["sections"] == context["sections"]
    assert (await customer.act("change_address", context, params))["outcome"] == "committed"
