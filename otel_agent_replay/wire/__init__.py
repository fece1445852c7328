"""The formats in which data is stored and sent: OTLP, the spool, bundles and tagged values."""
