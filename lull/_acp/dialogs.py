"""Puts approvals and the questions of extensions to the client."""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from acp import RequestError, schema
from lull._acp import tool_calls as calls
from lull._acp.updates import Updates
from lull_extensions.ui import ApprovalAnswer, ApprovalRequest
from lull_runtime.errors import LullError
from lull_runtime.messages import Json

NO = "no"


class ClientDialogs:
    """Whatever cannot be asked, or gets no clear answer, counts as no."""

    def __init__(self, ask: Callable[[str, Json], Awaitable[Any]], updates: Updates, cwd: Path, *, forms: bool) -> None:
        self._ask, self._updates, self._cwd, self._forms = ask, updates, cwd, forms

    async def approve(self, request: ApprovalRequest) -> ApprovalAnswer:
        call = calls.describe(request.call_id, request.tool, request.args, self._cwd)
        content = [calls.shown("\n\n".join(filter(None, [request.title, request.description])))]
        if request.preview:
            preview = calls.diffs(request.preview, request.args, self._cwd)
            content += preview or [calls.shown(calls.fenced(request.preview))]
        # A child session's call is not in the client's list, and its id may be one that is.
        if not (listed := self._updates.is_running(request.call_id, request.tool)):
            call["toolCallId"] = str(uuid.uuid4())
        return await self._permit(call | {"content": content}, request.choices, listed=listed, lasting=True)

    async def confirm(self, title: str, message: str) -> bool:
        question = _question(title) | {"content": [calls.shown(message)] if message else []}
        return (await self._permit(question, ["Yes"])).choice is not None

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        if not self._forms:
            return (await self._permit(_question(title), options)).choice
        answer = await self._form(title, {"enum": list(options)})
        return answer if answer in options else None

    async def input(self, title: str, placeholder: str) -> str | None:
        return await self._form(title, {"description": placeholder} if placeholder else {})

    async def editor(self, title: str, text: str) -> str | None:
        return await self._form(title, {"default": text})

    async def custom(self, screen: Any) -> Any:
        self._updates.tell("An extension's own screen was not shown; it needs the terminal app.", "warning")

    async def _permit(
        self, call: Json, choices: Sequence[str], *, listed: bool = False, lasting: bool = False
    ) -> ApprovalAnswer:
        by_id = {str(at): choice for at, choice in enumerate(choices)}
        options = [
            {"optionId": key, "name": name, "kind": "allow_always" if lasting and key != "0" else "allow_once"}
            for key, name in by_id.items()
        ]
        options.append({"optionId": NO, "name": "No", "kind": "reject_once"})
        call, answer = call | {"status": "pending"}, ApprovalAnswer(None)
        if not listed:
            self._updates.send("tool_call", **call)
        try:
            reply = await self._ask("session/request_permission", {"toolCall": call, "options": options})
            response = schema.RequestPermissionResponse.model_validate(reply)
            reason = (response.field_meta or {}).get("lull/reason")
            choice = by_id.get(response.outcome.option_id) if response.outcome.outcome == "selected" else None
            answer = ApprovalAnswer(choice, reason if isinstance(reason, str) else "")
        except (LullError, RequestError, ValidationError, ConnectionError) as error:
            self._unanswered(call["title"], error)
        finally:
            if answer.choice or not listed:
                status = "in_progress" if listed else "completed" if answer.choice else "failed"
                self._updates.send("tool_call_update", toolCallId=call["toolCallId"], status=status)
        return answer

    async def _form(self, title: str, field: Json) -> str | None:
        wanted = {"type": "object", "properties": {"answer": {"type": "string", **field}}, "required": ["answer"]}
        try:
            if not self._forms:
                raise LullError("this client shows no forms")
            reply = await self._ask("elicitation/create", {"mode": "form", "message": title, "requestedSchema": wanted})
            if isinstance(reply, dict) and reply.get("action") != "accept":
                return None
            answer = (schema.AcceptElicitationResponse.model_validate(reply).content or {}).get("answer")
            return answer if isinstance(answer, str) else None
        except (LullError, RequestError, ValidationError, ConnectionError) as error:
            self._unanswered(title, error)
            return None

    def _unanswered(self, title: str, error: Exception) -> None:
        cause = "the client's answer does not fit the protocol" if isinstance(error, ValidationError) else error
        self._updates.tell(f'"{title}" got no answer, which counts as no: {cause}', "warning")


def _question(title: str) -> Json:
    return {"toolCallId": str(uuid.uuid4()), "title": title, "kind": "other"}
