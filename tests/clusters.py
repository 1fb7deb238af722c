"""A Dask cluster on the loopback address."""

import contextlib
import os

# Or 32 idle workers would keep two cores busy.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.memory.monitor-interval": "10s",
}


@contextlib.contextmanager
def dask_cluster(folder, workers=2, threads=1, allowed_failures=1, **options):
    """Gives its client. Each worker has a current folder of its own, as if on its own machine."""
    import dask
    import distributed

    class Apart(distributed.WorkerPlugin):
        def setup(self, worker):
            os.chdir(worker.local_directory)

    settings = {"distributed.scheduler.allowed-failures": allowed_failures, "temporary-directory": str(folder)}
    settings |= QUIET
    options |= {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options |= {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        dask.config.set(settings),
        distributed.LocalCluster(n_workers=workers, threads_per_worker=threads, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        if options.get("processes", True):
            client.register_plugin(Apart())
        yield client
