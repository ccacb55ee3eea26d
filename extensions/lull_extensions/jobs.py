"""Timers that belong to an extension and a session, and can outlive a reload."""

import asyncio
import inspect
from typing import TYPE_CHECKING, Any

from lull_extensions.calling import accepts
from lull_extensions.context import Context
from lull_extensions.extension import Extension, Function
from lull_runtime.errors import RegistrationError

if TYPE_CHECKING:
    from lull_extensions.host import Host


class Job:
    def __init__(
        self,
        jobs: "Jobs",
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
        self._due: float | None = None  # on the event loop's clock; None once it is not to run again
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[Any] | None = None

    async def cancel(self) -> None:
        """End the job and call its `cleanup`."""
        await self._jobs.end([self])


class Jobs:
    def __init__(self, host: "Host") -> None:
        self._host = host
        self._jobs: dict[tuple[str, str], Job] = {}
        self._uncleaned: list[Job] = []

    def schedule(
        self,
        extension: Extension,
        id: str,
        callback: Function,
        after: float | None,
        every: float | None,
        cleanup: Function | None,
    ) -> Job:
        job, old = Job(self, extension, id, callback, every, cleanup), self._jobs.get((extension.id, id))
        job._due = self._host.runtime.home.loop.time() + (after if after is not None else every or 0)
        if old and old._extension is not extension:
            job._due = job._due if old._due is None and every else old._due
        elif old and old._due is not None:
            raise RegistrationError(f'the job "{id}" is scheduled already; cancel it first, or use another id')
        elif old:
            self._uncleaned.append(old)
        self._jobs[extension.id, id] = job
        self._arm(job)
        return job

    def suspend(self, extension: Extension) -> None:
        """Its jobs keep their times, in case the next generation asks for them."""
        for job in self._jobs.values():
            if job._extension is extension and job._timer:
                job._timer.cancel()

    async def clean_up(self, extension_id: str | None = None, *, orphans_only: bool = False) -> None:
        failed = [job for job in self._uncleaned if extension_id in (None, job._extension.id)]
        self._uncleaned = [job for job in self._uncleaned if job not in failed]
        for job in failed:
            await self._clean(job)
        chosen = [job for (owner, _), job in self._jobs.items() if extension_id in (None, owner)]
        await self.end([job for job in chosen if not (orphans_only and job._extension.alive)])

    async def end(self, jobs: list[Job]) -> None:
        ending = [job for job in jobs if self._jobs.get((job._extension.id, job.id)) is job]
        for job in ending:
            del self._jobs[job._extension.id, job.id]
            job._due = None
            if job._timer:
                job._timer.cancel()
            if job._task and job._task is not asyncio.current_task():
                job._task.cancel()
        for job in ending:
            await self._clean(job)

    async def _clean(self, job: Job) -> None:
        try:
            if job._cleanup:
                what = f'the cleanup of job "{job.id}"'
                await self._host.caller.call(job._extension, what, job._cleanup, *self._arguments(job, job._cleanup))
        except Exception as error:
            self._host.caller.report(job._extension, f'the cleanup of job "{job.id}"', error)
            self._uncleaned.append(job)

    def _arm(self, job: Job) -> None:
        runtime = self._host.runtime
        if job._due is not None and job._extension.alive:
            job._timer = runtime.home.loop.call_at(job._due, self._fire, job, context=runtime.bus.context.copy())

    def _fire(self, job: Job) -> None:
        async def run() -> None:
            await self._host.ready.wait()
            result = job._callback(*self._arguments(job, job._callback))
            if inspect.isawaitable(result):
                await result

        job._due = self._host.runtime.home.loop.time() + job._every if job._every else None
        self._arm(job)
        if job._task is None or job._task.done():  # a slow job skips its turn; it never overlaps itself
            job._task = self._host.caller.spawn(job._extension, run(), f'the job "{job.id}"')

    def _arguments(self, job: Job, function: Function) -> tuple[Context, ...]:
        return () if accepts(function, 0) else (Context(self._host, job._extension),)
