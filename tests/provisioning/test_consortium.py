import pytest

from fedward.errors import InputError
from fedward_provision.consortium import Consortium

CLEAN = "name: trial\nserver:\n  host: fl.example.org\n  aliases: [fl.internal]\nsites:\n  - no\n  - name: south\n"


def read(tmp_path, content):
    (tmp_path / "consortium.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return Consortium.read(tmp_path / "consortium.yaml")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("fl.example.org", "FL.Example.org."),
        CLEAN.replace("[fl.internal]", "fl.internal"),
        CLEAN + "removed:\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, CLEAN)
    assert read(tmp_path, content).sites[0].name == "no"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fl.example.org", "https://fl.example.org", "server.host: .*no scheme or port"),
        ("fl.example.org", "fl.example.org:8002", "server.host: .*no scheme or port"),
        ("fl.example.org", "203.0.113.300", "server.host: .*300"),
        ("fl.example.org", "0.0.0.0", "the sites dial"),
        ("south", "St Mary's", "starting with a letter"),
        ("south", "../up", "starting with a letter"),
        ("south", "a{SITE_NAME}", "starting with a letter"),
        ("south", "Server", "reserved"),
        ("south", "NO", "listed twice"),
        ("south", "south\n    host: elsewhere.org", "add that to server.aliases"),
        ("south", "south\n    reqest: a.csr", "Did you mean .*request"),
        ("sites", "site", "Did you mean sites"),
        ("name: trial", "name: trial\nformat: 2", "format"),
        (CLEAN, "", "not a consortium file"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, CLEAN.replace(old, new))
