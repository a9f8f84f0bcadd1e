"""Raises a card's limit with the client alone: python plain_client.py ACCOUNT_ID NEW_LIMIT"""

import sys
from decimal import Decimal

from onemoment_agent import Client, Context

account_id, new_limit = int(sys.argv[1]), Decimal(sys.argv[2])

with Client(agent="plain-client") as client:
    context = client.read("credit_limit", {"account_id": account_id})
    for _ in range(3):
        if context["flags"] or Decimal(context["account"]["credit_limit"]) >= new_limit:
            sys.exit("Left as it is: the customer is flagged, or the limit is high enough.")
        outcome = client.act("raise_limit", context, {"new_limit": new_limit})
        print(outcome.outcome, outcome.refusal.message if outcome.refusal else "")
        if not (
            outcome.refusal and outcome.refusal.kind == "changed" and isinstance(outcome.context, Context)
        ):
            break
        context = outcome.context  # The facts moved: decide again from these.
