"""How large each kind of input may be. All lie well above real use; past one comes a clear refusal."""

MB = 1_000_000

PROMPT_CHARS = 10 * MB  # a prompt, a paste, or a message from an extension
IMAGE_BYTES = 20 * MB  # an image file, before it is scaled down
STREAM_EVENT_BYTES = 32 * MB  # one event from a model server
REPLY_CHARS = 32 * MB  # all text, thinking and tool arguments of one reply
TOOL_OUTPUT_BYTES = 50_000  # of one tool result, as the model sees it
TOOL_OUTPUT_LINES = 2_000
SPILL_BYTES = 64 * MB  # of the file that holds the rest of a tool's output
SESSION_LINE_BYTES = 128 * MB
JSON_DEPTH = 100
PENDING_MESSAGES = 1_000

# Past these nothing is refused: a long session is handled in another way.
SESSION_IN_MEMORY_BYTES = 1 * MB  # the entries of a larger file are read when they are needed
MANY_MESSAGES = 1_000  # work on more than these at once is kept off the event loop, or done in slices
