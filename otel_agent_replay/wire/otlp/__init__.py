"""OTLP, the OpenTelemetry protocol: spans as protobuf and JSON, in requests and in files."""
