"""What a user does and sees in Chromium. The machines' side of each boot is scripted.

    browser.py SCENARIO RACKBOOT HTTP_URL CHROMIUM

RACKBOOT_DATA_PATH names the server. If SCREENSHOTS names a directory, pictures go there.
"""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from browsing import (
    CHROMIUM,
    DATA,
    LEAST_CONTRAST,
    PATIENCE_MS,
    SCENARIO,
    boot_steps,
    button,
    fetch,
    mac,
    picture,
    rackboot,
    sign_in,
    tile,
)
from day import day
from playwright.sync_api import expect, sync_playwright


def boot(page):
    link = sign_in(page)
    assert "code=" not in page.url
    expect(tile(page, "node01")).to_have_accessible_name("node01: off, power off")
    stranger = page.context.browser.new_page()
    stranger.goto(link)
    expect(stranger.get_by_role("alert")).to_contain_text("has been used")
    expect(stranger.get_by_role("heading")).to_have_text("Sign in")

    grid = page.context.new_page()
    grid.goto(page.url)
    tile(page, "node01").click()
    dialog = page.get_by_role("dialog")
    button(page, "Provision").click()
    expect(dialog).to_contain_text('boot profile "live"')
    button(dialog, "Provision").click()
    expect(page.locator(".pill")).to_have_text(["Booting", "Powered on"])
    steps = boot_steps(1)
    for stage, shown in [("script", "script"), ("kernel", "kernel"), ("config", "booted")]:
        expect(page.locator(".waterfall .waiting")).to_be_visible()
        next(steps)
        expect(page.locator(".waterfall .done .stage").last).to_have_text(stage)
        expect(tile(grid, "node01")).to_have_accessible_name(f"node01: {shown}, power on")
    expect(page.locator(".waterfall .waiting")).to_have_count(0)
    expect(page.locator(".config")).to_have_count(0)
    button(page, "generic").click()
    expect(page.locator(".config")).to_have_text("PLACEHOLDER-TOKEN")
    button(page, "generic").click()
    expect(page.locator(".config")).to_have_count(0)
    console = page.get_by_label("Console", exact=True)
    expect(console).to_have_text("<img src=x onerror=alert(1)>\nconfig=/boot/<hidden>/generic")
    button(page, "Connect").click()
    expect(page.get_by_text("connected", exact=True)).to_be_visible()
    button(page, "Disconnect").click()

    # Enter lands on Cancel.
    button(page, "Power cycle").click()
    page.keyboard.press("Enter")
    expect(dialog).to_have_count(0)
    button(page, "Power off").click()
    expect(dialog).to_contain_text("node01it is on now")
    button(dialog, "Power off").click()
    expect(page.get_by_text("node01: powered off")).to_be_visible()
    expect(tile(grid, "node01")).to_have_accessible_name("node01: off, power off")

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)
    button(page, "Sign out").click()
    expect(grid.get_by_role("alert")).to_contain_text("session has ended")


def adopt(page):
    sign_in(page)
    (DATA / "groups/all.json").write_text('{"profile": "live", "selector": {"rack": "<b>9"}}')
    (DATA / "generic/token").write_text("password: hunter2\nid: {{.rackboot.token}}")
    (DATA / "profiles/<u>.json").write_text("{")
    page.get_by_role("link", name="Catalog 1").click()
    expect(page.locator(".fault.failed")).to_contain_text("profiles/<u>.json")
    expect(page.get_by_role("row", name="all")).to_contain_text("rack=<b>9")

    next(boot_steps(9, "&hostname=%3Cscript%3Ealert(1)%3C/script%3E"))
    page.get_by_role("link", name="Discovered 1").click()
    page.get_by_role("link", name=mac(9)).click()
    expect(page.locator(".diagnosis")).to_contain_text("hostname=<script>alert(1)</script>")
    expect(page.locator(".diagnosis code")).to_have_text(f"rackboot explain {mac(9)}")
    page.go_back()
    button(page, f"Adopt {mac(9)}").click()
    dialog = page.get_by_role("dialog")
    form = {"Name": "node01", "Labels": "rack=<b>9", "BMC password": "hunter2"}
    board = json.loads((DATA / "machines/node01.json").read_text())["bmc"]["address"]
    for label, text in (form | {"BMC address": board}).items():
        dialog.get_by_label(label).fill(text)
    button(dialog, "Adopt").click()
    expect(dialog.get_by_role("alert")).to_contain_text('machine "node01" declares too')
    dialog.get_by_label("without trying").check()
    button(dialog, "Adopt").click()
    expect(dialog.get_by_role("alert")).to_contain_text("exists")
    picture(page, "adopt")
    dialog.get_by_label("Name").fill("<i>new #1?")
    button(dialog, "Adopt").click()
    expect(dialog.get_by_role("alert")).to_contain_text('machine "node01" declares too')
    dialog.get_by_label("BMC address").fill(board.replace("127.0.0.1", "127.0.0.2"))
    button(dialog, "Adopt").click()
    expect(page.get_by_text("Nothing to adopt")).to_be_visible()
    page.get_by_role("link", name="Machines").click()
    page.get_by_role("link", name="<i>new #1?").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("<i>new #1?")
    expect(page.get_by_text("Choose a config")).to_be_visible()
    expect(page.locator("body")).not_to_contain_text("hunter2")
    button(page, "generic").click()
    expect(page.locator(".config")).to_have_text("password: hunter2\nid: PLACEHOLDER-TOKEN")

    profile = json.loads((DATA / "profiles/live.json").read_text())
    (DATA / "profiles/live.json").write_text(json.dumps(profile | {"rackboot": {"install": True}}))
    while "install profile" not in rackboot("machine", "provision", mac(9), "--dry-run"):
        page.wait_for_event("response")
    button(page, "Provision").click()
    for typed, is_valid in [("", False), ("<i>new #", False), ("<i>new #1?", True)]:
        dialog.get_by_label("Type its name").fill(typed)
        expect(dialog.locator("form:valid")).to_have_count(int(is_valid))

    sign_in(page, "--role", "read-only")
    expect(page.get_by_role("banner")).to_contain_text("read-only")
    tile(page, "node01").click()
    expect(button(page, "Power off")).to_be_disabled()


def stale(page):
    """The machine is relabelled to an installer while the dialog offers a live system."""
    sign_in(page)
    tile(page, "node01").click()
    button(page, "Provision").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text('profile "rescue"')
    rackboot("machine", "add", "node01", "--replace", "--mac", mac(1), "-l", "system=install")
    button(dialog, "Provision").click()
    expect(page.get_by_text("has changed since you looked").first).to_be_visible()
    assert "/assets/" not in fetch(f"/ipxe?mac={mac(1)}")

    button(page, "Provision").click()
    expect(dialog).to_contain_text("Overwrites /dev/sda")
    dialog.get_by_label("Type its name").fill("node01")
    button(dialog, "Provision").click()
    expect(page.get_by_text("(armed)")).to_be_visible()


def foreign(page):
    """Another port of the same host is the same site to a cookie, and so the hardest case."""
    home = sign_in(page).split("#")[0]

    class Other(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<iframe src="{home}"></iframe>'.encode())

    server = ThreadingHTTPServer(("127.0.0.1", 0), Other)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    other = page.context.new_page()
    with other.expect_console_message(lambda it: "frame-ancestors" in it.text):
        other.goto(f"http://127.0.0.1:{server.server_port}/")
    outcomes = other.evaluate(
        """([home, proof]) => {
            const body = JSON.stringify({targets: {names: ["node01"]}, action: "on"});
            const url = `${home}api/call?method=Fleet/Power`;
            const post = (more) =>
                fetch(url, {method: "POST", body, credentials: "include", ...more});
            const tries = [post({mode: "no-cors"}), post({headers: {"X-Rackboot-CSRF": proof}})];
            return Promise.allSettled(tries).then((all) => all.map((it) => it.status));
        }""",
        [home, page.evaluate("localStorage.proof")],
    )
    assert outcomes == ["rejected", "rejected"], outcomes


def looks(page):
    rackboot("machine", "provision", "node[01-18,20-24]", "--yes", "--no-wait", "--stagger", "0")
    rackboot("power", "on", "node[19,30]", "--yes", "--stagger", "0")
    progress = {n: 4 for n in range(1, 13)} | {13: 3, 14: 3, 15: 2, 16: 2, 17: 1, 18: 1}
    for number, count in (progress | {19: 2, 20: 1, 30: 1}).items():
        steps = boot_steps(number)
        for _ in range(count):
            next(steps)
    home = sign_in(page).split("#")[0]
    expect(page.locator(".chip")).to_have_text(
        ["All32", "Needs attention2", "Booting11", "Ready0", "Booted12", "Off7", "Idle0"]
    )

    page.keyboard.press("/")
    page.keyboard.type("rack=3")
    expect(page.locator("a.machine")).to_have_count(8)
    for key in ["Enter", "ArrowDown", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".diagnosis")).to_contain_text("gpu/vmlinuz")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Power on node19?")
    page.keyboard.press("Escape")
    page.go_back()
    page.get_by_role("searchbox").fill("")
    tile(page, "node02").focus()
    page.keyboard.press("ArrowRight")
    expect(tile(page, "node10")).to_be_focused()
    page.keyboard.press("Tab")
    expect(tile(page, "node17")).to_be_focused()

    views = {
        "grid": ("", ".machine"),
        "machine": ("machine/node19", ".config"),
        "booting": ("machine/node13", ".waiting"),
        "catalog": ("catalog", ".fault"),
        "discovered": ("discovered", "td"),
    }
    backgrounds = set()
    for name, (place, landmark) in views.items():
        if name == "discovered":
            next(boot_steps(99))
        page.goto(f"{home}#/{place}")
        page.reload()
        if name == "machine":
            button(page, "ignition").click()
        expect(page.locator(landmark).first).to_be_visible()
        for scheme in ["light", "dark"]:
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body.parentNode).background"))
            ratio, text = page.evaluate(LEAST_CONTRAST)
            assert ratio >= 4.5, f"{text!r} has a contrast of {ratio} in {name}, {scheme}"
            for width, height in [(360, 760), (1280, 456 if name == "grid" else 800)]:
                page.set_viewport_size({"width": width, "height": height})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, name
                picture(page, f"{name}-{scheme}-{width}")
    assert len(backgrounds) == 2, backgrounds
    page.get_by_label("light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def crowd(page):
    for number in range(0, 10_000, 23):
        steps = boot_steps(number)
        for _ in range(3 if number % 3 else 1):
            next(steps)
    began = time.monotonic()
    sign_in(page)
    expect(page.locator(".chip.all")).to_have_text("All10,000")
    print(f"first drawn in {time.monotonic() - began:.2f} s")
    expect(page.locator(".chip.booted")).to_have_text("Booted290")
    page.wait_for_event("response", lambda it: '"behind":false' in it.text())
    print(f"settled in {time.monotonic() - began:.2f} s")
    picture(page, "crowd")
    assert page.evaluate("document.querySelectorAll('*').length") < 4000
    page.locator(".rack").last.scroll_into_view_if_needed()
    expect(tile(page, "node9999")).to_have_accessible_name("node9999: idle, power unknown")

    def is_news(response):
        return "board" in response.url and "node9999" in response.text()

    with page.expect_response(is_news) as news:
        next(boot_steps(9999))
    assert len(news.value.json()["machines"]) == 1
    expect(tile(page, "node9999")).to_have_accessible_name("node9999: script, power unknown")

    searches = {"node": 10_000, "rack=20": 48, "5254007727": 16, "": 10_000, "node9999": 1}
    for text, count in searches.items():
        took = page.get_by_role("searchbox").evaluate(
            """async (box, text) => {
                const began = performance.now();
                box.value = text;
                box.dispatchEvent(new Event("input"));
                await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
                return performance.now() - began;
            }""",
            text,
        )
        print(f"a search for {text!r} took {took:.0f} ms")
        expect(page.locator(".chip.all")).to_have_text(f"All{count:,}")
    page.get_by_role("searchbox").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("node9999")


def main():
    expect.set_options(timeout=PATIENCE_MS)
    confined = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=confined)
        context = browser.new_context(viewport={"width": 1280, "height": 800})
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        # A breach of the content policy shows here. So does a refusal, which the page handles.
        page.on("console", lambda it: "Failed to load" in it.text or faults.append(it.text))
        try:
            name, *manner = SCENARIO.split()
            scenarios = (boot, adopt, stale, foreign, looks, crowd, day)
            {it.__name__: it for it in scenarios}[name](page, *manner)
        except Exception:
            picture(page, "failure")
            print(faults, page.locator("body").inner_text()[:3000], sep="\n")
            raise
        assert not faults, faults


main()
