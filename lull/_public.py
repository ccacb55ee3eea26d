"""The one list of what `lull` exports."""

from lull._embed import open_session
from lull_extensions.api import ExtensionAPI
from lull_extensions.channels import (
    AddedRules,
    BackgroundSubagents,
    ChangedFilesQuery,
    CheckpointCoverage,
    McpServerFile,
    OnlyLooksQuery,
    PlanStatus,
    PluginRequest,
    SubagentStop,
    WorktreeRelease,
    WorktreeRequest,
)
from lull_extensions.children import ChildSession
from lull_extensions.commands import Command, CommandResult, Receipt
from lull_extensions.context import CommandContext, Context, IdleContext, RunInfo
from lull_extensions.descriptors import UiItem
from lull_extensions.endpoint import Endpoint
from lull_extensions.extension import ExtensionInfo
from lull_extensions.extension_settings import ExtensionSettings
from lull_extensions.front_end import EditorBuffer, PromptEditor
from lull_extensions.function_tools import ToolInfo
from lull_extensions.jobs import Job
from lull_extensions.load_results import LoadFailure
from lull_extensions.session import Session
from lull_extensions.state import SessionState
from lull_extensions.subscriptions import Subscription
from lull_extensions.ui import UI, ApprovalAnswer, ApprovalRequest, Dialogs
from lull_runtime.agent.activity import Activity
from lull_runtime.agent.admissions import Admission
from lull_runtime.agent.context_files import LoadedFile
from lull_runtime.agent.current_session import SessionView
from lull_runtime.agent.idle import IdleHandle
from lull_runtime.agent.run_result import RunResult
from lull_runtime.agent.runtime import ContextUsage
from lull_runtime.config.checking import Checked, Fault, check_config
from lull_runtime.config.front_matter import read_front_matter
from lull_runtime.config.json_files import parse_json, read_json
from lull_runtime.config.keys import Grant
from lull_runtime.config.search_paths import LOADED_FROM_PROJECT
from lull_runtime.config.templates import split_arguments
from lull_runtime.errors import (
    AdmissionError,
    LullError,
    NotFoundError,
    NotPermittedError,
    ProgramNotFoundError,
    ReentrancyError,
    RegistrationError,
    SessionBusyError,
    SetupError,
    StaleContextError,
    StorageError,
    nearest_name,
    suggest,
)
from lull_runtime.events import (
    AfterProviderResponse,
    AgentEnd,
    AgentSettled,
    AgentStart,
    BeforeAgentStart,
    BeforeProviderRequest,
    Cleanup,
    CompactionStart,
    ContextEvent,
    DeliverAs,
    EntryAppended,
    Event,
    ExtensionError,
    Heartbeat,
    InboxEnqueued,
    InboxRemoved,
    Input,
    Level,
    MessageEnd,
    MessageStart,
    MessageUpdate,
    ModelSelect,
    Notice,
    Notification,
    NotificationKind,
    Origin,
    Outcome,
    PendingMessage,
    Retry,
    SessionBeforeCompact,
    SessionBeforeFork,
    SessionBeforeSwitch,
    SessionBeforeTree,
    SessionCompact,
    SessionShutdown,
    SessionStart,
    SessionTree,
    Synthetic,
    ToolCallEvent,
    ToolExecutionEnd,
    ToolExecutionStart,
    ToolExecutionUpdate,
    ToolResultEvent,
    TurnEnd,
    TurnStart,
    UserBash,
)
from lull_runtime.messages import (
    AnyMessage,
    AssistantMessage,
    Cost,
    CustomMessage,
    Image,
    Message,
    ShellMessage,
    SummaryMessage,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    Usage,
    UserMessage,
)
from lull_runtime.models import (
    THINKING_LEVELS,
    Delta,
    Model,
    Price,
    Provider,
    ProviderError,
    Request,
    ThinkingLevel,
    ToolSpec,
)
from lull_runtime.providers.sign_in.flow import BrowserAnswer, SignInFlow
from lull_runtime.providers.sign_in.http import SignInError, SignInHttp
from lull_runtime.providers.sign_in.ways import SignIn
from lull_runtime.storage.entries import Entry
from lull_runtime.storage.live_sessions import LiveSession
from lull_runtime.storage.session_list import SessionInfo
from lull_runtime.storage.totals import Totals
from lull_runtime.system.browser import open_browser
from lull_runtime.system.command_runner import CommandOutput, Launch, RunLaunch
from lull_runtime.system.confinement import Confinement, SandboxPath, SandboxStatus
from lull_runtime.system.encodings import read_text
from lull_runtime.system.foreground import ForegroundCommand
from lull_runtime.system.git import QuietGit
from lull_runtime.system.globs import escape_glob, match_name, path_matcher
from lull_runtime.system.ids import path_key, short_id
from lull_runtime.system.images import load_image
from lull_runtime.system.locks import file_lock
from lull_runtime.system.paths import git_folder, in_main_checkout, worktrees_folder
from lull_runtime.system.processes import Process
from lull_runtime.system.programs import ProgramResult, run_program, run_program_async
from lull_runtime.system.safe_text import clean as clean_text
from lull_runtime.system.safe_text import code_block, escape_name, one_line
from lull_runtime.system.secret_files import SECRETS_IN_HOME, is_secret_path
from lull_runtime.system.units import counted, first_few
from lull_runtime.system.units import duration as format_duration
from lull_runtime.system.units import size as format_size
from lull_runtime.system.user_files import save_file
from lull_runtime.tools.diff import unified as unified_diff
from lull_runtime.tools.patches import parse_patch, with_patch_path
from lull_runtime.tools.paths import resolve_path
from lull_runtime.tools.subjects import call_line
from lull_runtime.tools.types import Risk, ToolError, ToolResult

__all__ = [
    "LOADED_FROM_PROJECT",
    "SECRETS_IN_HOME",
    "THINKING_LEVELS",
    "UI",
    "Activity",
    "AddedRules",
    "Admission",
    "AdmissionError",
    "AfterProviderResponse",
    "AgentEnd",
    "AgentSettled",
    "AgentStart",
    "AnyMessage",
    "ApprovalAnswer",
    "ApprovalRequest",
    "AssistantMessage",
    "BackgroundSubagents",
    "BeforeAgentStart",
    "BeforeProviderRequest",
    "BrowserAnswer",
    "ChangedFilesQuery",
    "Checked",
    "CheckpointCoverage",
    "ChildSession",
    "Cleanup",
    "Command",
    "CommandContext",
    "CommandOutput",
    "CommandResult",
    "CompactionStart",
    "Confinement",
    "Context",
    "ContextEvent",
    "ContextUsage",
    "Cost",
    "CustomMessage",
    "DeliverAs",
    "Delta",
    "Dialogs",
    "EditorBuffer",
    "Endpoint",
    "Entry",
    "EntryAppended",
    "Event",
    "ExtensionAPI",
    "ExtensionError",
    "ExtensionInfo",
    "ExtensionSettings",
    "Fault",
    "ForegroundCommand",
    "Grant",
    "Heartbeat",
    "IdleContext",
    "IdleHandle",
    "Image",
    "InboxEnqueued",
    "InboxRemoved",
    "Input",
    "Job",
    "Launch",
    "Level",
    "LiveSession",
    "LoadFailure",
    "LoadedFile",
    "LullError",
    "McpServerFile",
    "Message",
    "MessageEnd",
    "MessageStart",
    "MessageUpdate",
    "Model",
    "ModelSelect",
    "NotFoundError",
    "NotPermittedError",
    "Notice",
    "Notification",
    "NotificationKind",
    "OnlyLooksQuery",
    "Origin",
    "Outcome",
    "PendingMessage",
    "PlanStatus",
    "PluginRequest",
    "Price",
    "Process",
    "ProgramNotFoundError",
    "ProgramResult",
    "PromptEditor",
    "Provider",
    "ProviderError",
    "QuietGit",
    "Receipt",
    "ReentrancyError",
    "RegistrationError",
    "Request",
    "Retry",
    "Risk",
    "RunInfo",
    "RunLaunch",
    "RunResult",
    "SandboxPath",
    "SandboxStatus",
    "Session",
    "SessionBeforeCompact",
    "SessionBeforeFork",
    "SessionBeforeSwitch",
    "SessionBeforeTree",
    "SessionBusyError",
    "SessionCompact",
    "SessionInfo",
    "SessionShutdown",
    "SessionStart",
    "SessionState",
    "SessionTree",
    "SessionView",
    "SetupError",
    "ShellMessage",
    "SignIn",
    "SignInError",
    "SignInFlow",
    "SignInHttp",
    "StaleContextError",
    "StorageError",
    "SubagentStop",
    "Subscription",
    "SummaryMessage",
    "Synthetic",
    "Text",
    "Thinking",
    "ThinkingLevel",
    "ToolCall",
    "ToolCallEvent",
    "ToolError",
    "ToolExecutionEnd",
    "ToolExecutionStart",
    "ToolExecutionUpdate",
    "ToolInfo",
    "ToolResult",
    "ToolResultEvent",
    "ToolResultMessage",
    "ToolSpec",
    "Totals",
    "TurnEnd",
    "TurnStart",
    "UiItem",
    "Usage",
    "UserBash",
    "UserMessage",
    "WorktreeRelease",
    "WorktreeRequest",
    "call_line",
    "check_config",
    "clean_text",
    "code_block",
    "counted",
    "escape_glob",
    "escape_name",
    "file_lock",
    "first_few",
    "format_duration",
    "format_size",
    "git_folder",
    "in_main_checkout",
    "is_secret_path",
    "load_image",
    "match_name",
    "nearest_name",
    "one_line",
    "open_browser",
    "open_session",
    "parse_json",
    "parse_patch",
    "path_key",
    "path_matcher",
    "read_front_matter",
    "read_json",
    "read_text",
    "resolve_path",
    "run_program",
    "run_program_async",
    "save_file",
    "short_id",
    "split_arguments",
    "suggest",
    "unified_diff",
    "with_patch_path",
    "worktrees_folder",
]
