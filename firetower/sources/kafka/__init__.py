"""A Kafka topic of JSON."""
