"""Puts approvals, and the questions of extensions, to the client."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from pydantic import ValidationError

from acp import RequestError, schema
from lull._acp.content_blocks import call_content, fenced
from lull._acp.tool_calls import CallDescriber
from lull._acp.updates import UpdateSender
from lull_extensions.ui import ApprovalAnswer, ApprovalRequest
from lull_runtime.errors import LullError
from lull_runtime.messages import Json
from lull_runtime.system.ids import new_id

_NO_ANSWER = (LullError, RequestError, ValidationError, ConnectionError)


class ClientDialogs:
    """A session's dialogs, as requests to the client. What cannot be asked, or gets no clear answer, counts as no."""

    def __init__(
        self,
        request: Callable[[str, Json], Awaitable[Any]],
        updates: UpdateSender,
        calls: CallDescriber,
        *,
        client_has_forms: bool,
    ) -> None:
        self._request = request
        self._updates = updates
        self._calls = calls
        self._client_has_forms = client_has_forms

    async def approve(self, request: ApprovalRequest) -> ApprovalAnswer:
        """Ask whether a tool call may go ahead, showing its command or its diff."""
        call = self._calls.started(self._updates.shown_id(request.call_id), request.tool, request.args)
        paragraphs = [text for text in (request.title, request.explanation) if text]
        call["content"] = [call_content("\n\n".join(paragraphs))]
        if request.preview:
            diffs = self._calls.diffs(request.preview, request.args) if request.preview_kind == "diff" else []
            call["content"] += diffs or [call_content(fenced(request.preview))]

        if not self._updates.is_running(request.call_id, request.tool):
            # It is a child session's call, which the client has not seen. Its id may be that of one that it has.
            call["toolCallId"] = new_id()
            return await self._ask_as_own_call(call, request.choices, approval=request)
        answer = await self._request_permission(call, request.choices, approval=request)
        if answer.choice:
            self._updates.send("tool_call_update", toolCallId=call["toolCallId"], status="in_progress")
        return answer

    async def confirm(self, title: str, message: str) -> bool:
        """Ask a question of yes or no."""
        question = _question(title)
        question["content"] = [call_content(message)] if message else []
        answer = await self._ask_as_own_call(question, ["Yes"])
        return answer.choice is not None

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        """Ask for one of `options`: in a form if the client has forms, else as a permission request."""
        if not self._client_has_forms:
            answer = await self._ask_as_own_call(_question(title), options)
            return answer.choice
        choice = await self._ask_in_form(title, {"enum": list(options)})
        return choice if choice in options else None

    async def input(self, title: str, placeholder: str) -> str | None:
        """Ask for a line of text."""
        return await self._ask_in_form(title, {"description": placeholder} if placeholder else {})

    async def editor(self, title: str, text: str) -> str | None:
        """Ask the user to edit `text`."""
        return await self._ask_in_form(title, {"default": text})

    async def custom(self, screen: Any) -> Any:
        """Say that a Textual screen cannot be shown here."""
        self._updates.send_notice("An extension's own screen was not shown; it needs the terminal app.", "warning")

    @property
    def editor_text(self) -> str:
        """Nothing: the protocol does not tell what the user is writing."""
        return ""

    def set_editor_text(self, text: str) -> None:
        """Show the text for the user to copy, as the protocol cannot fill in the client's editor."""
        if text:
            self._updates.send_notice(f"For your next prompt:\n{text}")

    async def _ask_as_own_call(
        self, call: Json, choices: Sequence[str], *, approval: ApprovalRequest | None = None
    ) -> ApprovalAnswer:
        """Announce a call that exists only for this question, as the protocol ties each permission to a call."""
        self._updates.send("tool_call", **call, status="pending")
        status = "failed"
        try:
            answer = await self._request_permission(call, choices, approval=approval)
            if answer.choice:
                status = "completed"
            return answer
        finally:
            self._updates.send("tool_call_update", toolCallId=call["toolCallId"], status=status)

    async def _request_permission(
        self, call: Json, choices: Sequence[str], *, approval: ApprovalRequest | None
    ) -> ApprovalAnswer:
        """Offer `choices` and "No". In an `approval`, each choice but the first holds for later calls too."""
        choices_by_id = {}
        options = []
        for position, choice in enumerate(choices):
            kind = "allow_always" if approval and position > 0 else "allow_once"
            choices_by_id[str(position)] = choice
            options.append({"optionId": str(position), "name": choice, "kind": kind})
        prefix = approval.prefix if approval and self._client_has_forms else None
        if prefix is not None:
            options.append({"optionId": "prefix", "name": "Edit the prefix first", "kind": "allow_always"})
        options.append({"optionId": "no", "name": "No", "kind": "reject_once"})
        if approval:
            options.append({"optionId": "stop", "name": "No, and stop", "kind": "reject_once"})

        params = {"toolCall": {**call, "status": "pending"}, "options": options}
        try:
            reply = await self._request("session/request_permission", params)
            response = schema.RequestPermissionResponse.model_validate(reply)
        except _NO_ANSWER as error:
            self._report_no_answer(call["title"], error)
            return ApprovalAnswer(None)

        selected = response.outcome.option_id if response.outcome.outcome == "selected" else "no"
        if selected == "prefix" and prefix is not None:
            edited = await self.editor("Cover commands that start with", prefix)
            return ApprovalAnswer(None, prefix=prefix if edited is None else edited)
        reason = (response.field_meta or {}).get("lull/reason")
        if not isinstance(reason, str):
            reason = ""
        return ApprovalAnswer(choices_by_id.get(selected), reason, stop=selected == "stop")

    async def _ask_in_form(self, title: str, field: Json) -> str | None:
        """Show a form with one text field, which `field` describes further."""
        if not self._client_has_forms:
            self._report_no_answer(title, LullError("this client shows no forms"))
            return None
        form = {"type": "object", "properties": {"answer": {"type": "string", **field}}, "required": ["answer"]}
        params = {"mode": "form", "message": title, "requestedSchema": form}
        try:
            reply = await self._request("elicitation/create", params)
            if isinstance(reply, dict) and reply.get("action") != "accept":
                return None
            content = schema.AcceptElicitationResponse.model_validate(reply).content or {}
        except _NO_ANSWER as error:
            self._report_no_answer(title, error)
            return None
        answer = content.get("answer")
        return answer if isinstance(answer, str) else None

    def _report_no_answer(self, title: str, error: Exception) -> None:
        cause = "the client's answer does not fit the protocol" if isinstance(error, ValidationError) else error
        self._updates.send_notice(f'"{title}" got no answer, which counts as no: {cause}', "warning")


def _question(title: str) -> Json:
    return {"toolCallId": new_id(), "title": title, "kind": "other"}
