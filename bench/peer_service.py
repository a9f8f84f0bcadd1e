"""The service that a team would write by hand: FastAPI and SQLAlchemy, pooled and prepared.

It reads the same tables with the same statements in one snapshot, and writes with a version check.
"""

import os
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

from bench.data_set import sections

URL = os.environ["PEER_URL"].replace("postgresql:", "postgresql+psycopg:")
POOL = {"pool_size": 8, "max_overflow": 0, "connect_args": {"prepare_threshold": 1}}
reading = create_async_engine(URL, isolation_level="REPEATABLE READ", **POOL)
writing = create_async_engine(URL, isolation_level="AUTOCOMMIT", **POOL)
SECTIONS = {name: text(sql) for name, sql in sections().items()}
RAISE = text("""
INSERT INTO state.limits (account_id, customer_id, amount) VALUES (:account_id, :customer_id, :new_limit)
ON CONFLICT (account_id) DO UPDATE SET amount = excluded.amount WHERE limits.version = :version RETURNING 1
""")

app = FastAPI()


class Read(BaseModel):
    account_id: int


class Raise(BaseModel):
    account_id: int
    customer_id: int
    version: int | None
    new_limit: Decimal


@app.post("/context")
async def context(read: Read) -> dict[str, list[dict[str, Any]]]:
    params = {"account_id": read.account_id, "clock": datetime.now(UTC)}
    # Committed, not rolled back: psycopg forgets its prepared statements at a rollback.
    async with reading.begin() as connection:
        found = {
            name: [dict(row) for row in (await connection.execute(query, params)).mappings()]
            for name, query in SECTIONS.items()
        }
    if not found["account"]:
        raise HTTPException(404)
    return found


@app.post("/raise")
async def raise_limit(request: Raise) -> dict[str, str]:
    async with writing.connect() as connection:
        written = (await connection.execute(RAISE, request.model_dump())).first()
    return {"outcome": "committed" if written else "refused"}
