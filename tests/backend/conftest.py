from shipper.conftest import collector, remote  # noqa: F401
