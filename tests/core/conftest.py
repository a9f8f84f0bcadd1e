import itertools

import pytest
import pytest_asyncio

from tests.support.projects import BANK, FIRST_PROJECT, live

_customers = itertools.count(1)


class Card:
    """The first card of a customer whom no other test uses."""

    def __init__(self, bank):
        self.bank = bank
        self.customer = next(_customers)
        self.id, self.sibling = 2 * self.customer - 1, 2 * self.customer

    def read(self, id=None, **freshness):
        return self.bank.read("credit_limit", {"account_id": id or self.id}, **freshness)

    def raise_to(self, context, new_limit, **options):
        return self.bank.act("raise_limit", context, {"new_limit": new_limit}, **options)

    def flag(self):
        self.bank.source(
            "INSERT INTO customer_flags (customer_id, kind) VALUES (%s, 'stolen')", [self.customer]
        )

    def pay(self, times=1):
        payments = "INSERT INTO transactions (account_id, amount) SELECT %s, 10 FROM generate_series(1, %s)"
        self.bank.source(payments, [self.id, times])

    def limits(self):
        stored = "SELECT amount FROM state.limits WHERE customer_id = %s ORDER BY account_id"
        return [amount for (amount,) in self.bank.store(stored, [self.customer])]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def bank(module_databases):
    async with live(module_databases, FIRST_PROJECT, BANK) as bank:
        yield bank


@pytest.fixture
def card(bank):
    return Card(bank)
