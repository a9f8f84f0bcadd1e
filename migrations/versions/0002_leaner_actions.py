"""Drops what sql/, capture and the compiler now define in another form."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("DROP TRIGGER IF EXISTS keep_queue ON onemoment.ledger")
    op.execute("""
        DROP FUNCTION IF EXISTS
            onemoment.capture_settings(),
            onemoment.snapshot(jsonb, jsonb, timestamptz, jsonb),
            onemoment.own_changes(jsonb, jsonb, jsonb, jsonb, boolean),
            onemoment_project.read(text, jsonb, timestamptz, jsonb, jsonb)""")
