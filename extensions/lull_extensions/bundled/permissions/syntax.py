"""Lists the parts of a shell command from its syntax tree, in the order in which they start.

The grammar reads a few things differently from bash without reporting an error. Each of those raises `NotUnderstood`.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, product
from pathlib import Path

from tree_sitter import Node

from .grammar import HereDocument, NotUnderstood, Parsed, parse_expanding_text, parse_tree
from .parts import Part, Redirection, Word, escape, unescape

_MAX_POSSIBILITIES = 64  # of a word's values, and of the folders that a part may run in
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_REDIRECTS = ("file_redirect", "herestring_redirect")
_SEQUENCES = (
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "do_group"),
    *("if_statement", "elif_clause", "else_clause", "while_statement", "variable_assignments"),
)
_BETWEEN_WORDS = re.compile(rb"(?:\\\n)*[ \t](?:[ \t]|\\\n)*")
_BETWEEN_STATEMENTS = re.compile(rb"(?:\s|\\\n)*")
_BEFORE_REDIRECT = re.compile(rb"(?:[ \t]|\\\n)*(?:- +)?")  # the grammar drops the dash of `python - 2>&1`
_ESCAPED = re.compile(r"\\.", re.DOTALL)


@dataclass
class _Attached:
    """What the redirections of a command give it."""

    words: list[Word] = field(default_factory=list)  # the grammar files the arguments after a redirection under it
    redirects: list[Redirection] = field(default_factory=list)
    input_text: str | None = None


def parse(command: str, folders: Sequence[Path]) -> list[Part]:
    """List the parts of a command that starts in one of the folders, those inside substitutions too."""
    parsed = parse_tree(command)
    reader = _Reader(parsed, folders)
    try:
        reader.read_statement(parsed.root)
    except RecursionError:
        raise NotUnderstood from None
    return reader.parts


class _Reader:
    """Walks a syntax tree. Any branch may run, so it keeps every value that the folder or a variable may have."""

    def __init__(self, parsed: Parsed, folders: Sequence[Path]) -> None:
        self.parts: list[Part] = []
        self._source = parsed.source
        self._here_documents = parsed.here_documents
        self._folders = tuple(folders)
        self._knows_folder = True
        self._variables: dict[str, tuple[str, ...] | None] = {"HOME": (escape(os.path.expanduser("~")),)}

    def read_statement(self, node: Node, redirects: Sequence[Node] = ()) -> None:
        """Add the parts of a statement. `redirects` stood after it."""
        if node.type == "redirected_statement":
            own = [child for child in node.children if child.type in _REDIRECTS]
            self._require_gaps(node.children, _BEFORE_REDIRECT)
            body = node.child_by_field_name("body")
            if body is None:
                self._read_command([], [*own, *redirects])
            else:
                self.read_statement(body, [*own, *redirects])
        elif node.type in ("command", "declaration_command", "unset_command"):
            self._read_command(node.children, redirects)
        elif node.type == "variable_assignment":
            self._read_command([node], redirects)
        elif node.type in ("list", "pipeline", "negated_command"):  # a redirection belongs to the last command
            self._require_gaps(node.children, _BETWEEN_STATEMENTS)
            *earlier, last = node.named_children
            for child in earlier:
                self.read_statement(child)
            self.read_statement(last, redirects)
        elif node.type != "comment":
            self._read_compound(node)
            if redirects:
                self._read_command([], redirects)

    def _read_compound(self, node: Node) -> None:
        is_arithmetic = node.type == "compound_statement" and node.children[0].type == "(("
        if node.type == "test_command" or is_arithmetic:
            self._read_substitutions(node)
            self._add(Part((Word.plain("((" if is_arithmetic else "test"),), self._folders))
        elif node.type in _SEQUENCES:
            self._require_gaps(node.children, _BETWEEN_STATEMENTS)
            folders = self._folders
            for child in node.named_children:
                self.read_statement(child)
            if node.type == "subshell":
                self._folders = folders
        elif node.type == "for_statement":
            self._read_loop(node)
        elif node.type in ("case_statement", "case_item", "c_style_for_statement", "function_definition"):
            if node.type == "function_definition":  # it may give a harmless name another meaning
                self._add(Part((Word.plain("function"),), self._folders))
            for index, child in enumerate(node.children):
                if node.field_name_for_child(index) not in (None, "body", "redirect"):
                    self._read_substitutions(child)
                elif child.type in _REDIRECTS:
                    self._read_command([], [child])
                elif child.is_named:
                    self.read_statement(child)
        else:
            raise NotUnderstood

    def _read_loop(self, node: Node) -> None:
        variable = node.child_by_field_name("variable")
        body = node.child_by_field_name("body")
        if variable is None or body is None:
            raise NotUnderstood
        name = self._text(variable)
        values = [self._word(value) for value in node.children_by_field_name("value")]
        self._variables.pop(name, None)
        for value in values:
            self._assign(name, value.patterns)
        if name.isupper():  # such as PATH
            self._add(Part((), self._folders, assignments=(Word(f"{name}=", None),)))
        self.read_statement(body)

    def _read_command(self, children: Sequence[Node], redirects: Sequence[Node]) -> None:
        for before, after in pairwise(children):
            if before.type not in _REDIRECTS and after.type not in _REDIRECTS:
                self._require_gaps([before, after], _BETWEEN_WORDS)
        assignments = []
        words: list[Word] = []
        attached = _Attached()
        for child in [*children, *redirects]:
            if child.type in _REDIRECTS:
                self._read_redirect(child, attached)
            elif child.type == "subshell":  # after `time`
                self.read_statement(child)
            elif child.type == "variable_assignment" and not words:
                assignments.append(self._assignment(child))
            elif child.type == "variable_assignment":  # after `export`
                words.append(self._assignment(child))
            else:
                words.append(self._word(child))
            words += attached.words
            attached.words.clear()
        files = tuple(redirect for redirect in attached.redirects if redirect.is_file)
        self._add(Part(tuple(words), self._folders, True, tuple(assignments), files, attached.input_text))

    def _add(self, part: Part) -> None:
        self.parts.append(replace(part, knows_folder=self._knows_folder))
        if part.program in ("cd", "pushd"):
            self._change_folder(part)
        elif part.program in ("read", "mapfile", "unset"):
            for word in part.operands():
                self._variables[word.text] = None

    def _change_folder(self, part: Part) -> None:
        destination = next(iter(part.operands()), Word("~", ("~",)))
        if destination.text == "-":
            return  # an earlier folder, and those are all kept
        reached = [Path(os.path.normpath(path)) for path in destination.paths(self._folders)]
        folders = tuple(dict.fromkeys([*self._folders, *reached]))
        if destination.patterns is None or len(folders) > _MAX_POSSIBILITIES:
            self._knows_folder = False
        self._folders = folders[:_MAX_POSSIBILITIES]

    def _read_redirect(self, node: Node, attached: _Attached) -> None:
        operator = next(child.type for child in node.children if not child.is_named)
        nodes = [child for child in node.named_children if child.type != "file_descriptor"]
        self._require_gaps(nodes, _BETWEEN_WORDS)
        words = [self._word(child) for child in nodes]
        if node.type == "herestring_redirect":
            attached.input_text = words.pop(0).text
        elif operator == "<" and words[0].text in self._here_documents:
            attached.input_text = self._read_here_document(self._here_documents[words.pop(0).text])
        elif not operator.endswith("-"):  # `>&-` closes a descriptor
            attached.redirects.append(Redirection(operator, words.pop(0)))
        attached.words += words

    def _read_here_document(self, document: HereDocument) -> str:
        if document.expands and re.search(r"`|\$\(", document.text):
            parsed = parse_expanding_text(document.text)
            reader = _Reader(parsed, self._folders)
            reader._read_substitutions(parsed.root)
            self.parts += reader.parts
        return document.text

    def _assignment(self, node: Node) -> Word:
        name = self._text(node.children[0])
        value_node = node.child_by_field_name("value")
        value = self._word(value_node) if value_node else Word.plain("")
        appends = node.children[1].type == "+="
        # Where the variable is used without quotes, wildcards in it count, and spaces part it into words.
        if appends or value.patterns is None or any(re.search(r"\s", pattern) for pattern in value.patterns):
            self._assign(name, None)
        else:
            self._assign(name, tuple(map(unescape, value.patterns)))
        self._read_substitutions(node.children[0])
        patterns = None if value.patterns is None else tuple(f"{name}={pattern}" for pattern in value.patterns)
        return replace(value, text=f"{name}={value.text}", patterns=patterns)

    def _assign(self, name: str, patterns: tuple[str, ...] | None) -> None:
        earlier = self._variables.get(name, ())
        self._variables[name] = None if earlier is None or patterns is None else earlier + patterns

    def _word(self, node: Node) -> Word:
        text = self._text(node)
        match node.type:
            case "command_name":
                return self._word(node.children[0])
            case "concatenation":
                self._require_gaps(node.children, re.compile(b""))
                return _joined([self._word(child) for child in node.children])
            case "raw_string":
                return replace(Word.plain(text[1:-1]), is_quoted=True)
            case "string":
                return self._double_quoted(node)
            case "simple_expansion" | "expansion":
                self._read_substitutions(node)
                return Word(text, self._variable(text.strip("${}")), is_literal=False)
            case "command_substitution" | "process_substitution":
                return self._substitution(node)
            case "ansi_c_string" if "\\" not in text:
                return replace(Word.plain(text[2:-1]), is_quoted=True)
            case "ansi_c_string":
                return Word(text, None, is_quoted=True, is_literal=False)
        if node.child_count and node.type != "brace_expression":  # such as an array, or arithmetic
            self._read_substitutions(node)
            return Word(text, None, is_literal=False)
        if re.search(r"""[\s`'"();&|<>]|\$[\w{]""", _ESCAPED.sub("", text)) or "\\\n" in text:
            raise NotUnderstood
        return Word(unescape(text), (text,))

    def _variable(self, name: str) -> tuple[str, ...] | None:
        if name == "PWD" and self._knows_folder:
            return tuple(escape(str(folder)) for folder in self._folders)
        if name in ("?", "!"):
            return ("0",)  # some number
        return self._variables.get(name)

    def _double_quoted(self, node: Node) -> Word:
        pieces = []
        position = node.start_byte + 1
        for child in node.named_children:
            if child.type != "string_content":
                # The grammar counts the spaces before an expansion as part of it.
                start = child.end_byte - len(self._source[child.start_byte : child.end_byte].lstrip())
                pieces += [self._quoted_text(position, start), self._word(child)]
                position = child.end_byte
        pieces.append(self._quoted_text(position, node.end_byte - 1))
        return replace(_joined(pieces), is_quoted=True)

    def _quoted_text(self, start: int, end: int) -> Word:
        text = self._source[start:end].decode("utf-8", "replace")
        if re.search(r'[`"]|\$[\w({]', _ESCAPED.sub("", text)):
            raise NotUnderstood
        return Word.plain(re.sub(r'\\(?:([$`"\\])|\n)', lambda match: match[1] or "", text))

    def _substitution(self, node: Node) -> Word:
        text = self._text(node)
        if text.startswith("`") and re.search(r"[`\\]", text[1:-1]):
            raise NotUnderstood
        first = len(self.parts)
        folders = self._folders
        self._require_gaps(node.children, _BETWEEN_STATEMENTS)
        for child in node.named_children:
            if child.type in _REDIRECTS:  # $(< file)
                self._read_command([], [child])
            else:
                self.read_statement(child)
        self._folders = folders
        if node.type == "process_substitution":
            return Word(text, ("/dev/fd/63",), is_literal=False)
        is_quoted = node.parent is not None and node.parent.type == "string"
        match self.parts[first:]:
            case [Part(program="cat", arguments=(), redirects=(), input_text=str(message))] if is_quoted:
                # The usual way to write a commit message, which is only quoted text.
                del self.parts[first:]
                return Word.plain(message.rstrip("\n"))
            case [Part(program="mktemp") as part] if not part.operands():
                return Word(text, ("/tmp/tmp.XXXXXXXXXX",), is_literal=False)
            case [Part(program="pwd")]:
                return Word(text, self._variable("PWD"), is_literal=False)
        return Word(text, None, is_literal=False)

    def _read_substitutions(self, node: Node) -> None:
        """Add the parts of the substitutions in something whose other text does not matter."""
        other_text = b""
        position = node.start_byte
        for substitution in _outermost_substitutions(node):
            self._substitution(substitution)
            other_text += self._source[position : substitution.start_byte]
            position = substitution.end_byte
        other_text += self._source[position : node.end_byte]
        if re.search(r"`|\$\((?!\()", _ESCAPED.sub("", other_text.decode("utf-8", "replace"))):
            raise NotUnderstood

    def _require_gaps(self, nodes: Sequence[Node], gap: re.Pattern[bytes]) -> None:
        """Make sure that the grammar has skipped nothing between the nodes that means something to bash."""
        for before, after in pairwise(nodes):
            if not gap.fullmatch(self._source, before.end_byte, after.start_byte):
                raise NotUnderstood

    def _text(self, node: Node) -> str:
        text = self._source[node.start_byte : node.end_byte].decode("utf-8", "replace")
        return text.lstrip() if node.type.endswith(("expansion", "substitution")) else text


def _outermost_substitutions(node: Node) -> list[Node]:
    if node.type in _SUBSTITUTIONS:
        return [node]
    return [found for child in node.children for found in _outermost_substitutions(child)]


def _joined(pieces: Sequence[Word]) -> Word:
    """The word that the pieces make when nothing stands between them."""
    patterns: tuple[str, ...] | None = ("",)
    for piece in pieces:
        if patterns is None or piece.patterns is None or len(patterns) * len(piece.patterns) > _MAX_POSSIBILITIES:
            patterns = None
        else:
            patterns = tuple(start + end for start, end in product(patterns, piece.patterns))
    return Word(
        text="".join(piece.text for piece in pieces),
        patterns=patterns,
        is_quoted=any(piece.is_quoted for piece in pieces),
        is_literal=all(piece.is_literal for piece in pieces),
    )
