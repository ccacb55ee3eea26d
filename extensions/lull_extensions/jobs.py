"""Timers that belong to an extension and a session, and can outlive a reload."""

import asyncio
import inspect
from typing import Any

from lull_extensions.binding import Binding
from lull_extensions.calling import Caller, accepts
from lull_extensions.context import Context
from lull_extensions.extension import Extension, Function
from lull_runtime.errors import RegistrationError


class Job:
    """A callback that `pi.schedule_job` runs later, once or again and again."""

    def __init__(
        self,
        jobs: "JobSchedule",
        extension: Extension,
        id: str,
        callback: Function,
        every: float | None,
        cleanup: Function | None,
    ) -> None:
        self.id = id
        self._jobs = jobs
        self._extension = extension
        self._callback = callback
        self._every = every
        self._cleanup = cleanup
        self._key = (extension.id, id)
        self._due: float | None = None  # on the event loop's clock; None once it is not to run again
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[Any] | None = None

    async def cancel(self) -> None:
        """End the job and call its `cleanup`."""
        await self._jobs.end([self])


class JobSchedule:
    """The jobs of every extension."""

    def __init__(self, binding: Binding, caller: Caller) -> None:
        self._binding = binding
        self._loop = binding.runtime.loop
        self._caller = caller
        self._jobs: dict[tuple[str, str], Job] = {}  # by extension id and job id
        self._uncleaned: list[Job] = []  # ended, with a cleanup that has yet to succeed

    @property
    def any_due(self) -> bool:
        """Whether some job is running, or will run."""
        return any(job._due is not None or (job._task and not job._task.done()) for job in self._jobs.values())

    def schedule(
        self,
        extension: Extension,
        id: str,
        callback: Function,
        after: float | None,
        every: float | None,
        cleanup: Function | None,
    ) -> Job:
        """Add a job. One that the previous generation had under the same id passes its timing on."""
        job = Job(self, extension, id, callback, every, cleanup)
        delay = every if after is None else after
        job._due = self._loop.time() + (delay or 0)
        old = self._jobs.get(job._key)
        if old and old._extension is extension:
            if old._due is not None:
                raise RegistrationError(f'the job "{id}" is scheduled already; cancel it first, or use another id')
            self._uncleaned.append(old)
        elif old and (old._due is not None or not every):
            job._due = old._due  # a one-off job that has run does not run again after a reload
        self._jobs[job._key] = job
        self._arm(job)
        return job

    def suspend(self, extension: Extension) -> None:
        """Stop the timers of an extension that is unloaded. The times are kept, for its next generation."""
        for job in self._jobs.values():
            if job._extension is extension and job._timer:
                job._timer.cancel()

    async def clean_up(self, extension_id: str | None = None, *, orphans_only: bool = False) -> None:
        """End all jobs, those of one extension, or those that no new generation took over. Retry failed cleanups."""
        to_retry = [job for job in self._uncleaned if extension_id in (None, job._extension.id)]
        self._uncleaned = [job for job in self._uncleaned if job not in to_retry]
        for job in to_retry:
            await self._clean(job)
        chosen = [job for job in self._jobs.values() if extension_id in (None, job._extension.id)]
        if orphans_only:
            chosen = [job for job in chosen if not job._extension.alive]
        await self.end(chosen)

    async def end(self, jobs: list[Job]) -> None:
        """Stop the jobs and call their cleanups. Those that have ended already are skipped."""
        ending = [job for job in jobs if self._jobs.get(job._key) is job]
        for job in ending:
            del self._jobs[job._key]
            job._due = None
            if job._timer:
                job._timer.cancel()
            if job._task and job._task is not asyncio.current_task():
                job._task.cancel()
        for job in ending:
            await self._clean(job)

    async def _clean(self, job: Job) -> None:
        if job._cleanup is None:
            return
        what = f'the cleanup of job "{job.id}"'
        try:
            await self._caller.call(job._extension, what, job._cleanup, *self._arguments(job, job._cleanup))
        except Exception as error:
            self._caller.report(job._extension, what, error)
            self._uncleaned.append(job)

    def _arm(self, job: Job) -> None:
        if job._due is not None and job._extension.alive:
            job._timer = self._loop.event_loop.call_at(job._due, self._fire, job, context=self._loop.clean_context())

    def _fire(self, job: Job) -> None:
        async def run() -> None:
            await self._binding.registry.ready.wait()
            result = job._callback(*self._arguments(job, job._callback))
            if inspect.isawaitable(result):
                await result

        job._due = self._loop.time() + job._every if job._every else None
        self._arm(job)
        if job._task is None or job._task.done():  # a slow job skips its turn; it never overlaps itself
            job._task = self._caller.spawn(job._extension, run(), f'the job "{job.id}"')

    def _arguments(self, job: Job, function: Function) -> list[Context]:
        """A job's functions take a context or nothing."""
        return [] if accepts(function, 0) else [Context(self._binding, job._extension)]
