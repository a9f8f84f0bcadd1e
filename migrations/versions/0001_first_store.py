"""The store's first tables."""

from alembic import op

from onemoment.store.tables import all_metadata

revision = "0001"
down_revision = None


def upgrade() -> None:
    for metadata in all_metadata():
        metadata.create_all(op.get_bind())
