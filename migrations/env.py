"""Runs migrations on the connection that `onemoment.store.schema.migrate` opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="onemoment")
context.run_migrations()
