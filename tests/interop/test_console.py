"""`lazuli ui` in headless Chromium, against every service under the shipped NATS accounts."""

import json
import os
import shutil
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from test_permissions import ROOT, accounts, login, small, succeed

from harness.nats_server import nats_server
from harness.process import binary, serving
from harness.simulator import simulating
from harness.wait import PATIENCE_SECONDS, until

HOSTILE = '<img src=x onerror="document.title=1"><script>alert(1)</script>'
LONG_NAME = "a-tenant-with-a-name-that-is-as-long-as-names-can-be-0123456789"
AXE = Path(os.environ["LAZULI_NODE_MODULES"], "axe-core/axe.min.js")
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def stack(name, namespace, spec, **labels):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return json.dumps(small(name)["stack"] | {"metadata": metadata, "spec": spec})


def network(name, namespace, subnets=0, **more):
    parts = [{"name": f"s{it}", "addressPrefix": f"10.0.{it}.0/24"} for it in range(subnets)]
    vnet = {"name": "main", "addressPrefixes": ["10.0.0.0/16"], "subnets": parts}
    return stack(
        name, namespace, small(name)["stack"]["spec"] | {"virtualNetworks": [vnet]} | more, team=namespace
    )


def template(release):
    vnet = {
        "name": "main",
        "addressFrom": {"pool": "spokes", "prefixLength": 14},
        "tags": {"release": release},
    }
    stages = [
        {"name": "canary", "selector": "ring=canary"},
        {"name": "rest", "approval": True, "maxConcurrent": 1},
    ]
    spec = {
        "stack": small("${name}")["stack"]["spec"] | {"virtualNetworks": [vnet]},
        "rollout": {"stages": stages},
    }
    return json.dumps(small("tenant")["stack"] | {"kind": "Template", "spec": spec})


def deny(simulator, group, message="The policy Allowed locations forbids it."):
    effect = {"kind": "error", "status": 403, "code": "RequestDisallowedByPolicy", "message": message}
    rule = {"pathContains": f"/{group}", "type": "virtualNetworks", "effect": effect}
    return [simulator.control("POST", "faults", rule | {"method": it})["id"] for it in ("PUT", "PATCH")]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    with simulating(folder) as simulator, accounts(folder) as server, ExitStack() as programs:
        for name in ("coordinator", "network", "rollout"):
            program = f"lazuli-{name}"
            settings = simulator.settings() | {"NATS_URL": server.url} | login(program)
            programs.enter_context(serving([binary(program)], settings, folder / name, r"(is active).*"))

        def admin(*arguments, given=""):
            return succeed(server, "admin", *arguments, given=given)

        admin("apply", "-f", str(ROOT / "examples/fleet/pool.yaml"), "-f", "-", given=template("1"))
        tenants = [
            stack(f"t{it}", "default", {"template": "tenant"}, ring="canary" if it == 0 else "rest")
            for it in range(4)
        ]
        healthy = [network("shop", "web", 2), network("vault", "bank"), network(LONG_NAME, "web", ttl="72h")]
        admin("apply", "-f", "-", "--wait", given="".join(tenants + healthy))
        deny(simulator, "denied", HOSTILE)
        failing = [network("denied-a", "web", 120, tags={"note": HOSTILE}), network("denied-b", "web")]
        admin("apply", "-f", "-", given="".join(failing))
        admin("wait", "web/denied-a", "web/denied-b", "--for", "condition=Stalled")
        yield SimpleNamespace(folder=folder, simulator=simulator, server=server, admin=admin)


@contextmanager
def console(folder, settings, *flags):
    """Yields the address that `lazuli ui` prints."""
    with serving([binary("lazuli"), "ui", *flags], settings, folder / "ui.log", r"(http://127\S+)") as url:
        yield url


@pytest.fixture(scope="module")
def url(world):
    with console(world.folder, {"NATS_URL": world.server.url} | login("admin")) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A tab that must run no foreign script, break no policy and load nothing from elsewhere."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda it: "Content Security Policy" in it.text and faults.append(it.text))
        page.on("request", lambda it: urlsplit(it.url).hostname != "127.0.0.1" and faults.append(it.url))
        yield page
        assert faults == []


def visit(page, url, path):
    address = urlsplit(url)
    return page.goto(f"http://{address.netloc}{path}{'&' if '?' in path else '?'}{address.query}")


def fetch(url, method, path, headers, body=None):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE_SECONDS)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return SimpleNamespace(
            status=response.status, headers=response.headers, text=response.read().decode()
        )
    finally:
        connection.close()


def names(page):
    return page.locator("#list tbody th")


def test_the_list_has_the_failing_first_and_keeps_its_filters_in_the_address(page, url):
    page.goto(url)
    expect(names(page).first).to_have_text("web/denied-a")
    expect(page).not_to_have_url(url)
    page.locator("#causes").get_by_role("link", name="2 stacks").click()
    expect(names(page)).to_have_text(["web/denied-a", "web/denied-b"])

    page.get_by_role("link", name="Clear").click()
    page.get_by_label("Labels").fill("team=web")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_count(4)
    page.locator("#counts").get_by_role("link", name="Ready").click()
    expect(names(page)).to_have_text([f"web/{LONG_NAME}", "web/shop"])
    assert urlsplit(page.url).query == "label=team%3Dweb&state=Ready"
    for query, count in [("namespace=bank", 1), ("template=tenant", 4), ("q=SHOP", 1), ("label=!!", 0)]:
        visit(page, url, f"/?{query}")
        expect(names(page)).to_have_count(count)
    expect(page.locator("#mistake")).to_be_visible()


def test_a_stack_shows_what_fails_and_hostile_text_stays_text(page, url):
    visit(page, url, "/stacks/web/denied-a")
    failing = page.locator('[id="item:virtualNetworks/main"] > details')
    for words in (HOSTILE, "Request id", "Go by the code in ARM's error"):
        expect(failing.get_by_text(words).first).to_be_visible()
    assert page.locator("main img, main script").count() == 0
    assert page.locator("#items li[id^=item]").count() == 50
    page.get_by_label("Part of an item's path").fill("s119")
    page.keyboard.press("Enter")
    expect(page.locator("#items li")).to_have_count(1)

    visit(page, url, "/stacks/web/shop")
    expect(page.locator('[id="item:virtualNetworks/main"]')).to_be_hidden()
    # The subnets have come with their vnet, so its operation is the last.
    expect(page.locator("#timeline .critical").last).to_contain_text("virtualNetworks/maincreated")
    assert page.get_by_role("link", name="shop").get_attribute("href").endswith("/resourceGroups/shop")


def test_a_refresh_shows_drift_and_keeps_scroll_focus_text_and_what_is_unfolded(page, url, world):
    page.set_viewport_size({"width": 900, "height": 400})
    visit(page, url, "/stacks/bank/vault")
    page.get_by_text("As declared").press("Enter")
    reason = page.get_by_label("The reason for a pause")
    reason.fill("half a th")
    page.evaluate("window.scrollTo(0, 60)")
    (vnet,) = [it for it in world.simulator.control("GET", "resources") if "/vault/providers/" in it["id"]]
    drift = {"properties": {"addressSpace": {"addressPrefixes": ["10.9.0.0/16"]}}}
    world.simulator.control("PATCH", f"resources{vnet['id']}", drift)
    world.admin("reconcile", "bank/vault", "--wait")

    expect(page.locator("#drift del")).to_contain_text("10.9.0.0/16")
    expect(page.locator("#drift ins")).to_contain_text("10.0.0.0/16")
    expect(reason).to_be_focused()
    expect(reason).to_have_value("half a th")
    expect(page.locator("#declared pre")).to_be_visible()
    assert page.evaluate("window.scrollY") == 60


def test_pause_resume_and_reconcile_are_recorded_with_their_actor(page, world, tmp_path):
    with console(
        tmp_path, {"NATS_URL": world.server.url, "LAZULI_ACTOR": "on-call"} | login("web"), "-n", "web"
    ) as url:
        visit(page, url, "/stacks/web/shop")
        page.get_by_label("The reason for a pause").fill("incident 7")
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#message")).to_have_text("incident 7")
        visit(page, url, "/?state=Paused")
        names(page).get_by_role("link").click()
        stale = page.locator("form[action$=resume]").evaluate(
            "it => new URLSearchParams(new FormData(it)).toString()"
        )
        world.admin("pause", "web/shop", "--reason", "a later one")
        address = urlsplit(url)
        own = FORM | {"Origin": f"http://{address.netloc}"}
        assert (
            fetch(url, "POST", f"/stacks/web/shop/actions/resume?{address.query}", own, stale).status == 409
        )
        expect(page.locator("#message")).to_have_text("a later one")
        page.get_by_role("button", name="Resume").click()
        expect(page.get_by_role("button", name="Pause")).to_be_visible()
        page.get_by_role("button", name="Reconcile").click()
        expect(page.locator("#history tbody tr").first).to_contain_text("check asked for")
        requests = json.loads(world.admin("history", "web/shop", "-o", "json"))["requests"]
        requests = [it for it in requests if it["actor"] == "on-call"]
        assert [(it["verb"], it["actor"], it["user"]) for it in requests] == [
            (verb, "on-call", "web") for verb in ("pause", "resume", "reconcile")
        ]
        assert visit(page, url, "/stacks/bank/vault").status == 403
        visit(page, url, "/")
        assert {it.split("/")[0] for it in names(page).all_inner_texts()} == {"web"}


def test_a_refresh_never_turns_a_button_into_one_that_deletes(page, url, world):
    world.admin("apply", "-f", "-", "--wait", given=network("db", "bank"))
    world.admin("pause", "bank/db")
    visit(page, url, "/stacks/bank/db")
    page.get_by_role("button", name="Resume").focus()
    world.admin("delete", "bank/db")
    expect(page.locator("#actions")).to_contain_text("A resume would start a deletion")
    assert page.evaluate("document.activeElement.tagName") == "BODY"
    address = urlsplit(url)
    own = FORM | {"Origin": f"http://{address.netloc}"}
    refused = fetch(url, "POST", f"/stacks/bank/db/actions/resume?{address.query}", own, "")
    assert (refused.status, "start a deletion" in refused.text) == (409, True)
    world.admin("delete", "bank/db", "--abandon")


def test_the_longest_errors_make_no_page_too_large(url, world):
    vnets = [{"name": f"v{it}", "addressPrefixes": ["10.0.0.0/16"]} for it in range(60)]
    deny(world.simulator, "noisy", '"' * 1000)
    tags = {f"t{it}": "<" * 256 for it in range(40)}
    world.admin("apply", "-f", "-", given=network("noisy", "bank", virtualNetworks=vnets, tags=tags))

    def failures():
        return world.admin("describe", "bank/noisy").count("  Failed for")

    until("every vnet to fail", lambda: failures() == len(vnets))
    answer = fetch(url, "GET", f"/stacks/bank/noisy?{urlsplit(url).query}", {})
    assert (answer.status, len(answer.text.encode()) < 200_000) == (200, True)
    world.admin("delete", "bank/noisy", "--abandon")


def test_a_reader_gets_no_buttons_and_can_post_nothing(page, world, tmp_path):
    with console(tmp_path, {"NATS_URL": world.server.url} | login("dashboard")) as url:
        visit(page, url, "/stacks/bank/vault")
        expect(page.get_by_role("heading", name="History")).to_be_visible()
        assert page.locator("form[method=post]").count() == 0
        address = urlsplit(url)
        own = FORM | {"Origin": f"http://{address.netloc}"}
        assert fetch(url, "POST", f"/stacks/bank/vault/actions/pause?{address.query}", own, "").status == 403
        assert visit(page, url, "/rollouts/tenant").status == 403
        assert visit(page, url, "/installation").status == 200


def test_a_rollout_is_paused_approved_resumed_and_retried(page, url, world):
    world.admin("apply", "-f", "-", given=template("2"))
    visit(page, url, "/installation")
    page.get_by_role("link", name="tenant", exact=True).click()
    expect(page.locator("#plan ins")).to_contain_text("2")
    faults = deny(world.simulator, "t2/")
    world.admin("rollout", "start", "tenant")
    expect(page.locator("#message")).to_contain_text("the stage rest waits for")

    phase = page.locator("main > .heading > .badge")
    page.get_by_role("button", name="Pause").click()
    expect(phase).to_contain_text("Paused")
    page.get_by_role("button", name="Approve rest").click()
    expect(page.get_by_role("button", name="Approve rest")).to_have_count(0)
    page.get_by_role("button", name="Resume").click()
    expect(phase).to_contain_text("Halted")
    states = [it.get_attribute("title") for it in page.locator(".cells a").all()]
    assert states == ["t0: passed", "t1: passed", "t2: failed", "t3: to come"]
    assert_accessible(page)
    page.get_by_role("link", name="Stacks", exact=True).click()
    page.get_by_role("link", name="Roll-out of template tenant").click()

    for fault in faults:
        world.simulator.control("DELETE", f"faults/{fault}")
    page.get_by_role("button", name="Retry").click()
    expect(phase).to_contain_text("Complete")


def test_only_a_request_with_the_token_the_host_and_the_origin_gets_in(url, world):
    address = urlsplit(url)
    opened = fetch(url, "GET", f"/?{address.query}", {})
    assert "default-src 'none'" in opened.headers["Content-Security-Policy"]
    assert "HttpOnly; SameSite=Strict" in opened.headers["Set-Cookie"]
    cookie = {"Cookie": opened.headers["Set-Cookie"].split(";")[0]}
    own, pause = {"Origin": f"http://{address.netloc}"} | FORM, "/stacks/bank/vault/actions/pause"
    for status, method, path, headers in [
        (200, "GET", "/installation", cookie),
        *[
            (401, "GET", path, {})
            for path in ("/", "/stacks/bank/vault", "/console.js", "/?token=", "/?token=" + "0" * 32)
        ],
        (401, "POST", pause, own),
        (403, "GET", "/", cookie | {"Host": f"rebound.invalid:{address.port}"}),
        (403, "POST", pause, cookie | FORM),
        (403, "POST", pause, cookie | own | {"Origin": "http://127.0.0.1:1"}),
        (405, "GET", pause, cookie),
        (404, "POST", "/stacks/bank/vault/actions/delete", cookie | own),
        (404, "POST", "/rollouts/tenant/actions/undo", cookie | own),
        (403, "GET", "/stacks/_all/vault", cookie),
    ]:
        answer = fetch(url, method, path, headers)
        assert (answer.status, "Set-Cookie" in answer.headers) == (status, False), (method, path, headers)
    assert fetch(url, "POST", pause, cookie | own, "uid=another").status == 409
    assert "paused" not in json.loads(world.admin("get", "bank/vault", "-o", "json"))["spec"]
    listening = [
        it.split()[1] for it in Path("/proc/net/tcp").read_text().splitlines() if it.split()[3] == "0A"
    ]
    assert [it for it in listening if it.endswith(f":{address.port:04X}")] == [f"0100007F:{address.port:04X}"]


def assert_accessible(page):
    """Checks the page in both themes and at a phone's width. It also saves pictures, if a folder is named."""
    page.evaluate(AXE.read_text())
    for scheme, width in [("light", 1200), ("dark", 375)]:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        if folder := os.environ.get("LAZULI_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{page.title().split(' ·')[0]}-{scheme}.png"), full_page=True)
        violations = page.evaluate("axe.run()")["violations"]
        assert [(it["id"], it["nodes"][0]["html"]) for it in violations] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    "path", ["/", "/stacks/web/denied-a", f"/stacks/web/{LONG_NAME}", "/installation", "/nowhere"]
)
def test_each_screen_is_accessible(page, url, path):
    visit(page, url, path)
    if path == "/installation":
        for words in ("checks pass", "10.64.0.0/10", "25.00%", LONG_NAME):
            expect(page.locator("main")).to_contain_text(words)
    assert_accessible(page)


def test_another_server_on_loopback_is_never_sent_the_token(page, url):
    page.goto(url)
    page.get_by_role("link", name="Installation").click()
    expect(page.get_by_role("heading", name="Installation")).to_be_visible()
    (cookie,) = page.context.cookies()
    assert cookie["value"] in url
    for path in ("/", "/installation", "/stacks/web/shop"):
        assert page.context.cookies(f"http://127.0.0.1:1{path}") == []
    assert cookie["path"] not in fetch(url, "GET", "/", {}).text


def test_a_lost_store_empties_the_list(page, tmp_path):
    with ExitStack() as first, ExitStack() as programs:
        server = first.enter_context(nats_server(tmp_path, ""))
        settings = {"NATS_URL": server.url, "LAZULI_INSTALLATION": "console"}
        programs.enter_context(
            serving([binary("lazuli-coordinator")], settings, tmp_path / "log", "(is active).*")
        )
        assert server.lazuli("apply", "-f", "-", given=network("lost", "web")).returncode == 0
        page.goto(programs.enter_context(console(tmp_path, settings)))
        expect(names(page)).to_have_text(["web/lost"])
        first.close()
        (tmp_path / "new").mkdir()
        with nats_server(tmp_path / "new", "", server.port):
            expect(page.locator("#empty")).to_contain_text("lazuli apply")
            programs.close()


def test_an_empty_installation_says_how_to_begin_and_a_lost_nats_is_told_and_outlasted(page, tmp_path):
    with ExitStack() as first, ExitStack() as programs:
        server = first.enter_context(nats_server(tmp_path, ""))
        settings = {"NATS_URL": server.url, "LAZULI_INSTALLATION": "console"}
        programs.enter_context(
            serving([binary("lazuli-coordinator")], settings, tmp_path / "log", "(is active).*")
        )
        page.goto(programs.enter_context(console(tmp_path, settings)))
        expect(page.locator("#empty")).to_contain_text("lazuli apply")
        first.close()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        with nats_server(tmp_path, "", server.port) as again:
            until(
                "an apply",
                lambda: again.lazuli("apply", "-f", "-", given=network("new", "web")).returncode == 0,
            )
            expect(names(page)).to_have_text(["web/new"])
            expect(page.locator("#trouble")).to_be_empty()
            programs.close()
        expect(page.get_by_role("alert")).to_contain_text("The console does not answer")


def test_up_serves_it_too(page, tmp_path):
    command = [
        binary("lazuli"),
        "up",
        "--simulate",
        "--ui",
        "--data-dir",
        str(tmp_path),
        "-f",
        str(ROOT / "examples/minimal.yaml"),
    ]
    with serving(command, {}, tmp_path / "up.log", r"(http://127\S+token\S+)") as url:
        page.goto(url)
        expect(page.locator("#list tbody tr")).to_contain_text("Ready")
