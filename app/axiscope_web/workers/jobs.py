"""The job queue. Jobs run one at a time, because each uses every core and reports its own speed."""

import fcntl
import logging
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from werkzeug.exceptions import ServiceUnavailable

from axiscope import AxiscopeError
from axiscope.system.children import POLL_SECONDS
from axiscope.system.storage import data_directory
from axiscope.tuning import DEFAULT_TRIALS
from axiscope_web.routes.documents import FIELDS_OF_KIND, Job, JobBody
from axiscope_web.settings import Settings
from axiscope_web.storage.store import Database, new_id
from axiscope_web.storage.uploads import find_upload
from axiscope_web.workers import tasks
from axiscope_web.workers.worker import Bounds, Worker
from axiscope_web.workers.worker_loop import Task, TaskError

INTERRUPTED = {"state": "failed", "stage": "Failed", "error": "The server stopped before this job finished."}

logger = logging.getLogger(__name__)


@dataclass
class _OpenJob:
    status: Job
    task: Task[Mapping[str, Any]]
    stop: threading.Event = field(default_factory=threading.Event)


class JobQueue:
    """An open job (queued or running) lives in memory; the store holds how it ended.

    A new job is stored as interrupted, and that record is overwritten when it ends. So however the server
    stops, no job is left running, and nothing has to be repaired at the next start.
    """

    def __init__(self, store: Database, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._open: dict[str, _OpenJob] = {}
        self._lock = threading.Lock()
        self._worker = Worker("axiscope-worker", tasks.TASKS_PER_PROCESS, settings)
        self._bounds = Bounds("The job", settings.limit("max_job_seconds"), settings.limit("max_job_memory_bytes"))
        self._cores = data_directory().absolute() / "jobs.lock"
        self._runner = ThreadPoolExecutor(max_workers=1, thread_name_prefix="axiscope-jobs")

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def submit(self, body: JobBody) -> Job:
        job = Job(id=new_id(), kind=body.kind)
        task = self._task(job.id, body)
        with self._lock:
            if len(self._open) >= self._settings.max_open_jobs:
                limit = self._settings.limit("max_open_jobs")
                raise ServiceUnavailable(f"The queue is full: its limit is {limit} jobs.", retry_after=5)
            self._store.forget_jobs(keep=max(self._settings.kept_jobs - 1, len(self._open)))
            self._store.save_job(job.id, job.model_dump() | INTERRUPTED)
            self._open[job.id] = _OpenJob(job, task)
        self._runner.submit(self._run, job.id)
        return job

    def status(self, job_id: str) -> Job | None:
        if (job := self._open.get(job_id)) is not None:
            return job.status
        stored = self._store.job(job_id)
        return None if stored is None else Job.model_validate(stored)

    def cancel(self, job_id: str) -> None:
        """Cancel an open job. One that has ended stays as it is."""
        self._finish(job_id, state="cancelled", stage="Cancelled")

    def close(self) -> None:
        """Abandon the open jobs and stop the worker."""
        with self._lock:
            for job in self._open.values():
                job.stop.set()
            self._open.clear()
        self._runner.shutdown()
        self._worker.close()

    def _task(self, job_id: str, body: JobBody) -> Task[Mapping[str, Any]]:
        if body.request is None:
            return tasks.Calibrate(body.tables, body.hardware, body.base, body.target)
        if body.kernel is not None:
            return tasks.TimeKernel(body.request, body.kernel, body.schedule)
        if body.kind == "tune":
            return tasks.Tune(body.request, body.trials or DEFAULT_TRIALS)
        if body.kind in ("search", "layouts"):
            if (body.time_limit or 0) > self._bounds.seconds.value:
                raise AxiscopeError(f"`time_limit` is over a job's limit of {self._bounds.seconds} seconds.")
            options = body.model_dump(include=FIELDS_OF_KIND[body.kind], exclude_none=True)
            return tasks.Search(body.request, options, over_degrees=body.kind == "layouts")
        inputs = None if body.inputs is None else find_upload(body.inputs)
        files = self._store.outputs_path(job_id), self._store.timeline_path(job_id)
        limits = self._bounds.memory, self._settings.limit("max_run_operations")
        return tasks.Run(body.request, inputs, body.prompt, body.steps, *files, *limits)

    def _run(self, job_id: str) -> None:
        job = self._open.get(job_id)
        if job is None:  # cancelled while it waited
            return

        def on_progress(fraction: float, stage: str, result: Mapping[str, Any] | None = None) -> None:
            update = {"state": "running", "progress": fraction, "stage": stage, "result": result}
            job.status = job.status.model_copy(update=update)  # a job that is cut short keeps this result

        try:
            with self._holding_cores(job):
                on_progress(0, "Starting the worker")
                result = self._worker.run(job.task, self._bounds, job.stop, on_progress)
        except Exception as error:
            self._store.delete_files(job_id)
            self._finish(job_id, state="failed", stage="Failed", error=_describe_failure(error))
        else:
            if not self._finish(job_id, state="done", stage="Done", progress=1, result=result):
                self._store.delete_files(job_id)

    @contextmanager
    def _holding_cores(self, job: _OpenJob) -> Iterator[None]:
        """Servers on one data folder take turns. The system frees the lock of one that is killed."""
        with self._cores.open("a") as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    job.status = job.status.model_copy(update={"stage": "Waiting for another server's job"})
                if job.stop.wait(POLL_SECONDS):
                    raise TaskError("The job was stopped.")
            yield

    def _finish(self, job_id: str, **ending: Any) -> bool:
        """Record how an open job ended. The first ending wins; returns whether this was it."""
        with self._lock:
            job = self._open.get(job_id)
            if job is None:
                return False
            job.stop.set()
            try:
                self._store.save_job(job_id, job.status.model_dump() | ending)
            except Exception:
                logger.exception("The end of a job could not be stored, so it will read as interrupted")
            del self._open[job_id]  # only now, since `status` takes no lock
            return True


def _describe_failure(error: Exception) -> str:
    if isinstance(error, AxiscopeError | TaskError):
        return str(error)
    logger.error("The worker could not be run", exc_info=error)
    return "The worker could not be run. The server's log has details."
