import pytest

import lull


@pytest.mark.parametrize("name", ["a/b", ".a", ".", "..", "two\nlines", ""])
def test_a_star_matches_any_name(name):
    assert lull.match_name(name, "*")


def test_a_name_must_match_whole_and_in_its_case():
    assert lull.match_name("mcp_a", "mcp_[a-c]")
    assert not lull.match_name("MCP_a", "mcp_*")
    assert not lull.match_name("mcp_a\n", "mcp_?")


def test_in_a_path_only_two_stars_cross_folders():
    assert lull.path_matcher("/a/**")("/a/.b/two\nlines")
    assert not lull.path_matcher("/a/*")("/a/b/c")


def test_an_escaped_folder_matches_only_itself():
    matches = lull.path_matcher(lull.escape_glob("/[x]*{a,b}") + "/*")
    assert matches("/[x]*{a,b}/f")
    assert not matches("/xa/f")
