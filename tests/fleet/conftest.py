from store.cluster.conftest import cluster, servers, shared  # noqa: F401
from store.conftest import cli, home, record, store  # noqa: F401
