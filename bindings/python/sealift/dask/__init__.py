"""Makes Dask move torch's objects and your own code through sealift."""

from typing import Any

from distributed import Client, WorkerPlugin

from . import _delivery, _hooks

__all__ = ["enable"]


class _Plugin(WorkerPlugin):
    name = "sealift"
    idempotent = True

    def setup(self, worker: Any) -> None:
        _hooks.install()
        _delivery.worker_name = f"{worker.name} at {worker.address}"


def enable(client: Client) -> Any:
    """Applies to this process and to the cluster's workers, those that join later too.

    The scheduler needs sealift, but not torch. With an asynchronous client, await the result.
    """
    _hooks.install()
    return client.register_plugin(_Plugin())
