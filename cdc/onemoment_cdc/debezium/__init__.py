"""Debezium as a reader: embedded, or from Kafka topics."""
