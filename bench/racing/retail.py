"""Races against the shop's four actions."""

from bench.racing.cases import Decision, Example


def values(customer, action, dice):
    order = 3 * customer if action == "exchange_items" else 3 * customer - 2
    return {
        "customer": customer,
        "target": order,
        "other": 3 * customer - 1,
        "gift_card": 2 * customer,
        "item": 2 * order,
        "wanted": 3 * customer - 1,
        "items": [2 * order],
        "variants": [3 * customer - 1],
        "products": [customer],
        "reason": "no longer needed",
        "address": "2 Harbour Road",
        "small": dice.randrange(1, 30),
        "spent": dice.choice((dice.randrange(1, 100), dice.randrange(90, 201))),
    }


def _row(rows, table, key):
    return next(row for row in rows[table] if row["id"] == key)


def _order(rows, race, *columns):
    return [_row(rows, "orders", race["target"])[column] for column in columns]


def _balance(rows, race):
    return _row(rows, "payment_methods", race["gift_card"])["balance"]


def _difference(rows, race):
    return _row(rows, "variants", race["wanted"])["price"] - _row(rows, "order_items", race["item"])["price"]


def _is_pending(rows, race):
    return _order(rows, race, "status") == ["pending"]


def _may_pay_by_gift_card(rows, race):
    method, total = _order(rows, race, "payment_method_id", "total")
    return _is_pending(rows, race) and method != race["gift_card"] and _balance(rows, race) >= total


def _may_exchange(rows, race):
    is_available = _row(rows, "variants", race["wanted"])["available"]
    is_covered = _balance(rows, race) >= _difference(rows, race)
    return _order(rows, race, "status") == ["delivered"] and is_available and is_covered


def _rival(race):
    """Both orders cost 80, and an even customer's gift card holds 200."""
    return race | {"target": race["other"]}, race["customer"] % 2 == 0


_ORDER = "FROM orders WHERE id = %(target)s"
_ORDER_VERSION = f"SELECT xmin::text {_ORDER}"
_WITH_GIFT_CARD = "FROM orders o, payment_methods m WHERE o.id = %(target)s AND m.id = %(gift_card)s"
_DIFFERENCE = (
    "(SELECT v.price - i.price FROM variants v, order_items i WHERE v.id = %(wanted)s AND i.id = %(item)s)"
)
_READ_ORDER = {"order": {"order_id": "target"}}

CANCEL = Decision(
    action="cancel_order",
    params={"reason": "reason"},
    reads=_READ_ORDER,
    rests_on=lambda rows, race: _order(rows, race, "status", "total", "payment_method_id"),
    is_allowed=_is_pending,
    writes=f"""
        UPDATE orders SET status = 'cancelled', cancel_reason = %(reason)s WHERE id = %(target)s;
        SELECT take_payment(id, payment_method_id, -total) {_ORDER}""",
    versions=_ORDER_VERSION,
    rules=f"(SELECT status = 'pending' {_ORDER})",
    facts=f"SELECT status, total, payment_method_id {_ORDER}",
    locks=f"SELECT {_ORDER} FOR UPDATE",
    applied=f"(SELECT cancel_reason IS NOT NULL {_ORDER})",
)
CHANGE_ADDRESS = Decision(
    action="change_address",
    params={"address": "address"},
    reads=_READ_ORDER,
    rests_on=lambda rows, race: _order(rows, race, "status", "address"),
    is_allowed=_is_pending,
    writes="UPDATE orders SET address = %(address)s WHERE id = %(target)s",
    versions=_ORDER_VERSION,
    rules=f"(SELECT status = 'pending' {_ORDER})",
    facts=f"SELECT status, address {_ORDER}",
    locks=f"SELECT {_ORDER} FOR UPDATE",
    applied=f"(SELECT address = %(address)s {_ORDER})",
)
CHANGE_PAYMENT_METHOD = Decision(
    action="change_payment_method",
    params={"payment_method_id": "gift_card"},
    reads=_READ_ORDER,
    rests_on=lambda rows, race: _order(rows, race, "status", "total", "payment_method_id"),
    is_allowed=_may_pay_by_gift_card,
    writes=f"""
        SELECT take_payment(id, payment_method_id, -total), take_payment(id, %(gift_card)s, total) {_ORDER};
        UPDATE orders SET payment_method_id = %(gift_card)s WHERE id = %(target)s""",
    versions=f"SELECT o.xmin::text, m.xmin::text {_WITH_GIFT_CARD}",
    rules=f"(SELECT status = 'pending' AND payment_method_id <> m.id AND balance >= total {_WITH_GIFT_CARD})",
    facts=f"SELECT status, total, payment_method_id {_ORDER}",
    locks=f"SELECT {_WITH_GIFT_CARD} FOR UPDATE",
    applied="EXISTS (SELECT FROM payments WHERE order_id = %(target)s AND payment_method_id = %(gift_card)s)",
    rival=_rival,
)
EXCHANGE = Decision(
    action="exchange_items",
    params={"item_ids": "items", "variant_ids": "variants", "payment_method_id": "gift_card"},
    reads=_READ_ORDER | {"products": {"product_ids": "products"}},
    rests_on=lambda rows, race: (_order(rows, race, "status"), rows["order_items"], _difference(rows, race)),
    is_allowed=_may_exchange,
    writes=f"""
        UPDATE orders SET status = 'exchanging', total = total + {_DIFFERENCE} WHERE id = %(target)s;
        SELECT take_payment(%(target)s, %(gift_card)s, {_DIFFERENCE});
        UPDATE order_items i SET variant_id = v.id, price = v.price FROM variants v
        WHERE v.id = %(wanted)s AND i.id = %(item)s""",
    versions="""
        SELECT o.xmin::text, m.xmin::text, i.xmin::text FROM orders o, payment_methods m, order_items i
        WHERE o.id = %(target)s AND m.id = %(gift_card)s AND i.id = %(item)s""",
    rules=f"""
        (SELECT status = 'delivered' AND balance >= {_DIFFERENCE} {_WITH_GIFT_CARD})
        AND NOT EXISTS (SELECT FROM variants WHERE id = %(wanted)s AND NOT available)""",
    facts=f"""
        SELECT status, {_DIFFERENCE},
               ARRAY(SELECT i FROM order_items i WHERE order_id = %(target)s ORDER BY id)
        {_ORDER}""",
    locks=f"SELECT {_WITH_GIFT_CARD} FOR UPDATE; SELECT FROM variants WHERE id = %(wanted)s FOR SHARE",
    applied="(SELECT variant_id = %(wanted)s FROM order_items WHERE id = %(item)s)",
)

_PRICE = "UPDATE variants SET price = price {} %(small)s WHERE id = {}"
_GIFT_CARD = "UPDATE payment_methods SET balance = greatest(0, balance {}) WHERE id = %(gift_card)s"

RETAIL = Example(
    name="retail",
    first_customer=2_000,
    # As the example's own customers, but each has a product of their own, so that races do not meet.
    fill="""
        CREATE TEMP TABLE made AS SELECT generate_series(%(first)s, %(last)s) AS c;
        INSERT INTO customers
        SELECT c, format('customer%%s@example.com', c), '10000', 'Market Street' FROM made;
        INSERT INTO products SELECT c, 'Kettle' FROM made;
        INSERT INTO variants SELECT 3 * c - n, c, '{}', 52 - 6 * n FROM made, generate_series(0, 2) n;
        INSERT INTO payment_methods SELECT 2 * c - 1, c, 'card', NULL FROM made;
        INSERT INTO payment_methods SELECT 2 * c, c, 'gift_card', 200 - 100 * (c %% 2) FROM made;
        INSERT INTO orders
        SELECT 3 * c - n, c, CASE n WHEN 0 THEN 'delivered' ELSE 'pending' END::order_status,
               'Market Street', 2 * c - 1, 80
        FROM made, generate_series(0, 2) n;
        INSERT INTO order_items
        SELECT 2 * id - n, id, 3 * c - 2, 40
        FROM orders JOIN made ON c = customer_id, generate_series(0, 1) n""",
    table="orders",
    rows="""
        SELECT jsonb_build_object(
            'orders', ARRAY(SELECT o FROM orders o WHERE customer_id = %(customer)s),
            'order_items', ARRAY(SELECT i FROM order_items i WHERE order_id = %(target)s ORDER BY id),
            'payment_methods', ARRAY(SELECT m FROM payment_methods m WHERE customer_id = %(customer)s),
            'variants', ARRAY(SELECT v FROM variants v WHERE id IN (%(wanted)s, %(wanted)s + 1)))""",
    values=values,
    decisions=(CANCEL, CHANGE_ADDRESS, CHANGE_PAYMENT_METHOD, EXCHANGE),
    changes={
        "the order moves on": "UPDATE orders SET status = CASE status WHEN 'pending' THEN 'shipped'"
        " ELSE 'cancelled' END::order_status WHERE id = %(target)s",
        "another order ships": "UPDATE orders SET status = 'shipped' WHERE id = %(other)s",
        "the order's address is corrected": "UPDATE orders SET address = 'Market St' WHERE id = %(target)s",
        "the order is discounted": "UPDATE orders SET total = total - %(small)s WHERE id = %(target)s",
        "the order is saved unchanged": "UPDATE orders SET total = total WHERE id = %(target)s",
        "a new card pays": "INSERT INTO payment_methods VALUES (-%(target)s, %(customer)s, 'card');"
        "UPDATE orders SET payment_method_id = -id WHERE id = %(target)s",
        "an item is repriced": "UPDATE order_items SET price = price - %(small)s WHERE id = %(item)s;"
        "UPDATE orders SET total = total - %(small)s WHERE id = %(target)s",
        "the gift card is spent": _GIFT_CARD.format("- %(spent)s"),
        "the gift card is topped up": _GIFT_CARD.format("+ %(small)s"),
        "the wanted variant's price rises": _PRICE.format("+", "%(wanted)s"),
        "that price rises and is put back": ";".join(_PRICE.format(sign, "%(wanted)s") for sign in "+-"),
        "another variant's price rises": _PRICE.format("+", "%(wanted)s + 1"),
        "the wanted variant sells out": "UPDATE variants SET available = false WHERE id = %(wanted)s",
        "the product is renamed": "UPDATE products SET name = 'Steel kettle' WHERE id = %(customer)s",
        "the customer moves house": "UPDATE customers SET address = 'New Road' WHERE id = %(customer)s",
    },
    bound=("customer_id",),
)
