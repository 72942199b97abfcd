"""Who can read what a clinic's browser keeps, and that it outlasts an upgrade, a new password and a lost key."""

import shutil

import pytest
from playwright.sync_api import expect

from admin.clinic_rig import add, await_writes, expect_piles, table_from
from admin.rig import sign_in as sign_in_without_browser
from browser.rig import PASSWORD, click, sign_in
from fedward.storage.files import sha256_of
from fedward_admin.accounts import users
from fedward_admin.common.caller import CONSOLE
from fedward_admin.schemas import API, UserChange

pytestmark = [pytest.mark.process, pytest.mark.parametrize("settings", ["sqlite"], indirect=True)]
OWNERS = "async () => (await indexedDB.databases()).map((one) => one.name.replace(/[0-9a-f]{16}$/, 'KEY')).sort()"
# As the releases with formats 1 and 2 wrote it. The last image's label is one that a full database did not take.
EARLIER_STORE = """async ([name, owner, run, images]) => {
  const opening = indexedDB.open(name, owner ? 2 : 1), tables = ["cases", "files", "features", "runs"];
  opening.onupgradeneeded = () => {
    const [cases, files, features, runs] = tables.map((table) => opening.result.createObjectStore(table));
    if (owner) opening.result.createObjectStore("owner").put(owner, "owner");
    for (const [id, name, label, rejected, bytes] of images) {
      const decided = { id, name, label, rejected, decided: 2 }, spilt = id === images.at(-1)[0];
      cases.put(spilt ? { ...decided, label: null, decided: 0 } : decided, id);
      if (spilt) localStorage.setItem(opening.result.name, JSON.stringify({ [id]: decided }));
      files.put({ content: Uint8Array.from(bytes).buffer, type: "image/png" }, id);
      features.put({ id, backbone: "earlier", values: Float32Array.of(0.5, -2) }, id);
    }
    const history = [{ checksum: "0", time: 0, base: 0, cases: 77, refusal: "It was too long." }];
    const draft = { version: 0, digest: "0", cases: 5, values: Float32Array.of(1.5, 3) };
    runs.put({ status: null, head: null, draft, outbox: null, history }, run);
  };
  await new Promise((resolve) => (opening.onsuccess = resolve));
  opening.result.close();
}"""
# Both releases held a lock with their database's name for as long as the tab was open.
EARLIER_TAB = """async (name) => {
  await new Promise((granted) => navigator.locks.request(name, () => new Promise(() => granted())));
  const opening = indexedDB.open(name);
  await new Promise((resolve) => (opening.onsuccess = resolve));
  window.decide = (decided) => new Promise((resolve) => {
    const transaction = opening.result.transaction("cases", "readwrite");
    transaction.objectStore("cases").put(decided, decided.id);
    transaction.oncomplete = () => resolve();
  });
}"""
DECRYPTED = """async ([dataset, run]) => {
  const names = ["cipher", "store", "service", "databases", "checksum"], { routes, csrf, user, site } = clinic.dataset;
  const m = Object.assign({}, ...(await Promise.all(names.map((name) => import(`/static/browser/${name}.js`)))));
  const cipher = await m.Cipher.from(await new m.Service(routes, csrf).key());
  const database = await m.openDatabase({ user, site, dataset }, await cipher.id());
  const store = new m.Store(database, cipher);
  const hashed = async ({ id, name }) => [name, await m.checksum(await (await store.file(id)).arrayBuffer())];
  const found = {
    files: Object.fromEntries(await Promise.all((await store.images()).map(hashed))),
    labels: (await store.decisions()).map(({ label }) => label).sort(),
    features: [...(await store.features("earlier")).values()].map((values) => [...values]),
    draft: [...(await store.run(run)).draft.values],
  };
  database.close();
  return found;
}"""
FULL_DISK = """() => {
  IDBObjectStore.prototype.put = () => { throw new DOMException("", "QuotaExceededError"); };
}"""


def store_as_released(page, name, owner, address, labelled):
    images = [[sha256_of(file), file.name, label, not label, list(file.read_bytes())] for file, label in labelled]
    page.evaluate(EARLIER_STORE, [name, owner, address.split("/")[2], images])


def test_format_2_opens_whole_and_what_is_added_then_never_lies_on_disk_in_the_clear(
    chromium, harness, clinic, pictures, tmp_path
):
    labelled = list(zip(pictures, ("dark", None, "of another study", "light"), strict=False))

    def open_profile():
        options = {"executable_path": shutil.which("chromium"), "args": ["--disable-gpu"], "base_url": url}
        return chromium.browser_type.launch_persistent_context(tmp_path / "profile", **options)

    def readable(files):
        """Those whose name, hash or pixels can be found in the browser's own files."""
        stores = [tmp_path / "profile" / "Default" / name for name in ("IndexedDB", "WebStorage", "Local Storage")]
        content = b"".join(file.read_bytes() for store in stores for file in store.rglob("*") if file.is_file())
        traces = {file: (file.name.encode(), sha256_of(file).encode(), file.read_bytes()[45:75]) for file in files}
        return [file for file in files if any(trace in content for trace in traces[file])]

    with harness.serving() as url:
        with open_profile() as context:
            (page := context.new_page()).goto("/login")
            for dataset in ("shades", "another"):
                store_as_released(page, f"fedward/clinic/{dataset}/first", "first", clinic, labelled)
        assert readable(pictures[:4])
        with open_profile() as context:
            context.set_default_timeout(120_000)
            expect.set_options(timeout=120_000)
            sign_in(page := context.new_page(), clinic, "first")
            expect_piles(page, 1, 2, 1)
            expect(page.locator("#releases tr")).to_contain_text("77")
            assert page.evaluate(OWNERS) == ["fedward/clinic/another/first/KEY", "fedward/clinic/shades/first/KEY"]
            assert page.evaluate(DECRYPTED, ["another", clinic.split("/")[2]]) == {
                "files": {file.name: sha256_of(file) for file, _ in labelled},
                "labels": ["dark", "light", None, "of another study"],
                "features": [[0.5, -2]] * 4,
                "draft": [1.5, 3],
            }
            add(page, pictures[4:6])
            page.evaluate(FULL_DISK)
            page.keyboard.press("1")
            await_writes(page)
            page.reload()
            expect_piles(page, 2, 3, 1)
            spilt = page.evaluate("JSON.stringify(localStorage)")
            assert len(spilt) > 200 and not any(word in spilt for word in ("dark", "light", "SECRET"))
            click(page, "Sign out")
    # When the files of a deleted database go is up to the browser, so the first four are not looked for.
    assert readable(pictures[4:6]) == []


def test_a_migration_that_runs_out_of_room_loses_nothing(page, clinic, pictures):
    page.goto("/login")
    store_as_released(page, "fedward/clinic/shades", None, clinic, [(file, "dark") for file in pictures[:2]])
    # First the images do not fit. Then they move, and the record of the run does not fit.
    page.add_init_script(
        """const put = IDBObjectStore.prototype.put;
        IDBObjectStore.prototype.put = function (...given) {
          if (this.name === (sessionStorage.full ?? "files")) throw new DOMException("", "QuotaExceededError");
          return put.apply(this, given);
        };"""
    )
    sign_in(page, clinic, "first")
    for full in ("files", "runs"):
        page.evaluate("table => { sessionStorage.full = table; }", full)
        page.reload()
        expect(page.locator("#study-notice")).to_contain_text("no room to encrypt your images")
        expect(page.locator("#encrypted")).to_be_hidden()
        saved = table_from(page, "#save")
        assert [(row["path"], row["label"]) for row in saved] == [(file.name, "dark") for file in pictures[:2]]
    page.evaluate("sessionStorage.full = ''")
    click(page, "Sign out")
    sign_in(page, clinic, "second")
    expect_piles(page, 0, 0, 0)
    click(page, "Sign out")
    sign_in(page, clinic, "first")
    expect_piles(page, 0, 2, 0)
    expect(page.locator("#releases tr")).to_contain_text("77")
    assert table_from(page, "#save") == saved
    assert page.evaluate(OWNERS) == ["fedward/clinic/shades/first/KEY", "fedward/clinic/shades/second/KEY"]


@pytest.mark.parametrize(("name", "owner"), [("fedward/clinic/shades", None), ("fedward/clinic/shades/first", "first")])
def test_what_a_tab_of_an_earlier_release_still_labels_is_kept(page, clinic, pictures, name, owner):
    (earlier := page.context.new_page()).goto("/login")
    store_as_released(earlier, name, owner, clinic, [(pictures[0], None), (pictures[1], "dark")])
    earlier.evaluate(EARLIER_TAB, name)
    sign_in(page, clinic, "first")
    expect(page.locator("#study-notice")).to_contain_text("open in another tab")
    case = {"id": sha256_of(pictures[0]), "name": pictures[0].name, "label": "light", "rejected": False, "decided": 3}
    earlier.evaluate("decided => decide(decided)", case)
    earlier.close()
    expect_piles(page, 0, 2, 0)
    assert [row["label"] for row in table_from(page, "#save")] == ["light", "dark"]


def test_each_user_has_their_own_images_and_erases_all_of_them(page, clinic, pictures):
    page.goto("/login")
    for name in ("fedward/clinic/shades", "fedward/clinic/another"):
        store_as_released(page, name, None, clinic, [(pictures[0], "dark")])
    store_as_released(page, "fedward/clinic/shades/second", "second", clinic, [(pictures[1], None)])
    sign_in(page, clinic, "first")
    expect_piles(page, 0, 1, 0)
    expect(page.locator("#plain-notice")).to_contain_text("left 2 images of other users or datasets")
    click(page, "Sign out")
    sign_in(page, clinic, "second")
    expect_piles(page, 0, 0, 1)
    click(page, "Sign out")

    sign_in(page, clinic, "first")
    page.locator("#erase").click()
    click(page, "Erase all of mine")
    expect_piles(page, 0, 0, 0)
    expect(page.locator("#loss-notice, #plain-notice")).to_have_text(["", ""])
    assert page.evaluate(OWNERS) == ["fedward/clinic/shades/first/KEY", "fedward/clinic/shades/second/KEY"]
    page.locator("#erase").click()
    click(page, "Erase everyone's")
    expect(page.locator("#work")).to_be_visible()
    assert page.evaluate(OWNERS) == ["fedward/clinic/shades/first/KEY"]


@pytest.mark.parametrize("ending", ["sign-out", "new password"])
def test_a_tab_that_is_adding_images_ends_with_its_session(page, harness, clinic, pictures, ending):
    page.goto("/login")
    store_as_released(page, "fedward/clinic/shades/first", "first", clinic, [(pictures[0], "dark")])
    sign_in(page, clinic, "first")
    add(page, pictures[1:2])
    # The next image is never read, so the work does not end by itself.
    page.evaluate("() => { File.prototype.arrayBuffer = () => new Promise(() => {}); }")
    page.locator("#files").set_input_files(pictures[2:4])
    expect(page.locator("#adding-step")).to_contain_text("Reading image 1 of 2")
    other, password = page.context.new_page(), PASSWORD
    if ending == "sign-out":
        # The busy tab cannot ask the service, and still learns of it.
        page.route("**/browser/session", lambda route: route.abort())
        other.goto("/")
        click(other, "Sign out")
    else:
        users.change_user(harness.database, CONSOLE, "first", UserChange(password=(password := "another password")))
    expect(page.get_by_label("Password")).to_be_visible()

    sign_in(other, clinic, "first", password)
    expect_piles(other, 1, 1, 0)
    expect(other.locator("#interrupted")).to_contain_text("some may be missing")


def test_what_a_lost_key_encrypted_is_left_alone_and_opens_when_the_key_is_back(page, harness, clinic, pictures):
    sign_in(page, clinic, "first")
    add(page, pictures[:2])
    page.keyboard.press("1")
    saved = table_from(page, "#save")
    await_writes(page)
    swap = "UPDATE storesecret SET secret = substr(secret, 33) || substr(secret, 1, 32)"
    harness.execute(swap)
    page.reload()
    expect(page.locator("#key-notice")).to_contain_text("keeps 2 images of yours, with their labels, locked")
    expect_piles(page, 0, 0, 0)
    add(page, pictures[2:3])

    harness.execute(swap)
    page.reload()
    expect(page.locator("#key-notice")).to_contain_text("keeps 1 image of yours")
    page.locator("#erase").click()
    click(page, "Erase only the locked ones")
    expect_piles(page, 1, 1, 0)
    expect(page.locator("#key-notice")).to_be_empty()
    assert table_from(page, "#save") == saved


def test_only_a_users_own_session_gets_their_key(harness, clinic):
    address = API + clinic.replace("/clinic", "/browser/key")

    def key_of(name):
        sign_in_without_browser(browser := harness.client(prefix=""), name)
        answer = browser.get(address).raise_for_status()
        assert answer.headers["Cache-Control"] == "no-store"
        return answer.content

    first, again, second = map(key_of, ("first", "first", "second"))
    assert (len(first), first == again, first == second) == (32, True, False)
    assert [harness.client(user, prefix="").get(address).status_code for user in (None, "first")] == [401, 403]
