"""MQTT, JetStream, TCP, UDP, HTTP and growing files."""
