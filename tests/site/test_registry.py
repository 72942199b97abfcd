from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.errors import InputError
from fedward.site.registry import Entry, Registry, home_of, register, unregister

AWKWARD = st.sampled_from(["007", "null", "no", "1e3"])


@given(AWKWARD, AWKWARD | st.text("aé #:'\"\\*&~[", min_size=1).filter(str.strip))
def test_an_entry_comes_back_as_it_was_registered(tmp_path_factory, name, text):
    home = tmp_path_factory.mktemp("home")
    entry = Entry(path=f"/data/{text}", columns={"label": text}, rename={text: text}, patient_pattern=r"-(\d+)-")
    register(home, name, entry)
    assert Registry.read(home).datasets == {name: entry}


def test_a_name_is_replaced_only_on_request(tmp_path):
    register(tmp_path, "a", Entry(path="/one"))
    with pytest.raises(InputError, match="already registered, as /one"):
        register(tmp_path, "a", Entry(path="/two"))
    register(tmp_path, "a", Entry(path="/two"), replace=True)
    assert unregister(tmp_path, "a").path == Path("/two")
    with pytest.raises(InputError, match="No dataset is registered as a"):
        unregister(tmp_path, "a")


def test_registrations_at_the_same_time_are_all_kept(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: register(tmp_path, f"d{n}", Entry(path="/data")), range(16)))
    assert len(Registry.read(tmp_path).datasets) == 16


@pytest.mark.parametrize("text", ["", "# none yet\n", "datasets:\n"])
def test_an_emptied_file_is_an_empty_registry(tmp_path, text):
    (tmp_path / "datasets.yaml").write_text(text)
    assert Registry.read(tmp_path).datasets == {}


def test_typed_paths_do_not_depend_on_where_a_process_starts(tmp_path):
    (tmp_path / "datasets.yaml").write_text("datasets:\n  a: {path: scans, partition: ~/sites.csv}\n")
    entry = Registry.read(tmp_path).datasets["a"]
    assert (entry.path, entry.partition) == (tmp_path / "scans", Path.home() / "sites.csv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("format: 2", "Upgrade fedward"), ("- a", "not a registry"), ("datasets: {a: {pth: /x}}", "a.pth: unknown key")],
)
def test_a_file_that_is_not_understood_is_left_as_it_is(tmp_path, text, cause):
    (path := tmp_path / "datasets.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        register(tmp_path, "b", Entry(path="/data"))
    assert path.read_text() == text


def test_a_site_with_a_folder_of_its_own_uses_it():
    (own := home_of() / "sites" / "north").mkdir(parents=True)
    assert (home_of("north"), home_of("south")) == (own, home_of())
