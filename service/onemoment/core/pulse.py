"""Keeps the store's heartbeat going."""

import asyncio

from onemoment.store.pools import Store

INTERVAL_S = 0.5

_BEAT = """
INSERT INTO onemoment.pulse (only_row, at) VALUES (true, now())
ON CONFLICT (only_row) DO UPDATE SET at = greatest(pulse.at, excluded.at)
"""


async def beat_forever(store: Store) -> None:
    """A snapshot that shows a beat holds all that had committed before the time in it."""
    while True:
        async with store.connection() as connection:
            await connection.execute(_BEAT)
        await asyncio.sleep(INTERVAL_S)
