import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lull_runtime.export import markdown, page
from lull_runtime.messages import (
    AssistantMessage,
    CustomMessage,
    Image,
    ShellMessage,
    SummaryMessage,
    Text,
    Thinking,
    UserMessage,
)
from support.transcript import answer, entries, used

TAGS = """html head meta title style body h1 h2 h3 h4 h5 h6 div p pre code span details summary b a em strong s br hr
ul ol li blockquote table thead tbody tr th td"""
MARKUP = [
    "<script>document.title = 'ran'</script>",
    "</title></style></pre></code></summary><img src=x onerror=alert(1)>",
    "[a](javascript:alert(1)) <javascript:alert(1)> [b](data:text/html,x) [c](//example.com) [d](JaVa&#115;cript:x)",
    "![picture](https://example.com/a.png)",
    '```"><i>\n<b onclick="x">\n```',
    '[a](https://example.com "x\\" onmouseover=\\"y")',
    "\x1b]0;title\x07 \ud800 \u202e &#x202e;",
]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def to_html(branch, title):
    return "".join(page.to_html(branch, title))


def to_markdown(branch, title):
    return "".join(markdown.to_markdown(branch, title))


def everywhere(text):
    return entries(
        UserMessage((Text(text), Image(text, text), Image(f'"{text}', "image/png"))),
        AssistantMessage((Thinking(text), Text(text)), model=text, stop_reason="error", error=text),
        *used(text, {"command": text, text: text}, text, summary=text),
        *used("edit", {"path": text}, text, diff=text),
        ShellMessage(text, text, 1),
        CustomMessage(text, text),
        SummaryMessage("branch", text),
    )


@given(st.lists(st.sampled_from([*MARKUP, "\n", "\n\n", "`", "> ", "|a|\n|-:|\n"]), min_size=1).map("".join))
def test_no_text_becomes_an_element_a_handler_or_a_fetch(text):
    source = to_html(everywhere(text), text)

    for tag, attributes in Page(source).elements:
        assert tag in TAGS.split()
        assert set(attributes) <= {"class", "href", "title", "open", "charset", "name", "content", "http-equiv"}
        assert attributes.get("href", "https://").startswith("https://")
    assert not re.search("[\x1b\x07\u202e]", source.encode().decode())


def test_markup_is_shown_as_it_was_written():
    page = Page(to_html(entries(UserMessage(MARKUP[1]), answer(MARKUP[0])), "a <b> & c"))

    assert all(text in page.text for text in (MARKUP[0], MARKUP[1], "a <b> & c"))


def test_the_page_forbids_scripts_and_fetches_and_holds_its_own_images():
    elements = Page(to_html(entries(UserMessage((Image("AAAA", "image/png"),))), "t")).elements

    policy = next(a["content"] for _, a in elements if a.get("http-equiv") == "Content-Security-Policy")
    assert policy.startswith("default-src 'none';")
    assert "unsafe" not in policy
    assert [a["src"] for tag, a in elements if tag == "img"] == ["data:image/png;base64,AAAA"]


@pytest.mark.parametrize("export", [to_markdown, to_html])
def test_everything_visible_is_exported_in_order_and_nothing_hidden(export):
    branch = entries(
        UserMessage("alpha"),
        AssistantMessage((Thinking("bravo", "signed"), Text("charlie"))),
        *used("bash", {"command": "delta"}, "foxtrot", summary="echo"),
        *used("edit", {"path": "golf"}, "india", diff="+hotel"),
        CustomMessage("note", "unseen", display=False),
        ShellMessage("juliet", "kilo", 0),
        SummaryMessage("compaction", "lima"),
        answer("mike", stop_reason="error", error="november"),
    )
    words = "alpha bravo charlie delta echo foxtrot golf hotel india juliet kilo lima mike november"

    assert re.findall(words.replace(" ", "|") + "|unseen|signed", export(branch, "t")) == words.split()


def test_in_markdown_neither_output_nor_a_cut_off_reply_breaks_out_of_its_fence():
    branch = entries(
        UserMessage("```\n# one"),
        *used("bash", {"command": "echo `date`"}, "````\n<b>two</b>"),
        answer("~~~python\nthree", stop_reason="aborted"),
        UserMessage("four"),
    )

    tokens = MarkdownIt().parse(to_markdown(branch, "<title>"))

    fences = [token.content for token in tokens if token.type == "fence"]
    assert fences == ["```\n# one\n", "````\n<b>two</b>\n", "three\n", "four\n"]
    inline = [(child.type, child.content) for token in tokens for child in token.children or ()]
    assert {("code_inline", "echo `date`"), ("text", "<title>")} <= set(inline)


def test_a_call_has_the_subject_that_the_app_shows():
    text = to_markdown(entries(*used("read", {"path": "a.py", "offset": 10, "limit": 5}, "lines")), "t")

    assert "**read** `a.py:10-14`" in text
