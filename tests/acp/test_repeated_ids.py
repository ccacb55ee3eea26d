"""Some servers give the calls of every reply the same ids."""

from lull._acp.updates import UpdateSender
from lull_runtime import events
from lull_runtime.messages import ToolResultMessage


class Describer:
    def started(self, call_id, name, args):
        return {"toolCallId": call_id}

    def finished(self, result, args):
        return {"toolCallId": result.call_id}


def test_two_calls_with_one_id_stay_two_calls():
    sent = []
    sender = UpdateSender(sent.append, Describer(), client_has_notices=False)
    for _ in range(2):
        sender.send_event(events.ToolExecutionStart("call_0", "ls", {}))
        sender.send_event(events.ToolExecutionEnd("call_0", "ls", ToolResultMessage("call_0", "ls", ())))

    assert [update["toolCallId"] for update in sent] == ["call_0", "call_0", "call_0~2", "call_0~2"]
