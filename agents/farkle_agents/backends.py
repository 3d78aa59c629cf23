"""Execution backends. Each consumes tasks lazily, and yields their results in completion order."""

import itertools
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Literal

from farkle_env import FarkleError
from farkle_env._utils import create_missing_extra_error, print_notice

MAX_JOBS = 512
_CONNECT_TIMEOUT_SECONDS = 15


def run_locally[Task, Result](
    run_task: Callable[[Task], Result],
    tasks: Iterator[Task],
    jobs: int,
    prefer: Literal["processes", "threads"] = "processes",
) -> Iterator[Result]:
    """Run `tasks` in `jobs` worker processes or threads, or in the calling thread if `jobs` is 1."""
    if jobs == 1:
        yield from map(run_task, tasks)
        return
    from joblib import Parallel, delayed  # slow to import

    parallel = Parallel(jobs, return_as="generator_unordered", batch_size=1, prefer=prefer)
    yield from parallel(map(delayed(run_task), tasks))


class DaskChannel:
    """Sends texts from Dask tasks to the client. The scheduler retains them for a task that is restarted."""

    def __init__(self) -> None:
        self.topic = f"farkle-{uuid.uuid4().hex}"

    def write(self, task_index: int, key: str, text: str) -> None:
        """Send `text` from a task. The handler in `run_on_dask` is called asynchronously with the same arguments."""
        from distributed import get_client, get_worker  # an optional dependency

        get_client().set_metadata([self.topic, task_index, key], text)
        get_worker().log_event(self.topic, (task_index, key, text))

    def read(self, task_index: int, key: str) -> str:
        """Return the text that was sent under `key`, or an empty string."""
        from distributed import get_client

        return str(get_client().get_metadata([self.topic, task_index, key], ""))


def run_on_dask[Task, Result](
    run_task: Callable[[Task], Result],
    tasks: Iterator[Task],
    scheduler: str,
    handlers: Mapping[DaskChannel, Callable[[int, str, str], None]] | None = None,
) -> Iterator[Result]:
    """Run `tasks` on the Dask scheduler at the address `scheduler`, with two pending tasks per worker thread."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise create_missing_extra_error("--scheduler", "cluster") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FarkleError(f"no Dask scheduler at {scheduler}: {error}. Start one with `dask scheduler`.") from None
    with client:
        for channel, handler in (handlers or {}).items():
            client.subscribe_topic(channel.topic, lambda event, handler=handler: handler(*event[1]))
        futures = as_completed(loop=client.loop)

        def submit_tasks() -> None:
            capacity = max(0, 2 * max(1, sum(client.nthreads().values())) - futures.count())
            futures.update([client.submit(run_task, task, pure=False) for task in itertools.islice(tasks, capacity)])

        if not client.nthreads():
            print_notice(f"Waiting for a worker. Start one with `dask worker {scheduler}`.")
        submit_tasks()
        for future in futures:
            try:
                yield future.result()
            except (KilledWorker, CancelledError, ImportError) as error:
                raise FarkleError(
                    f"the cluster failed: {error!r}. Install farkle-env on each worker, and rerun with --resume."
                ) from None
            submit_tasks()
        for channel in handlers or {}:
            client.set_metadata([channel.topic], None)
