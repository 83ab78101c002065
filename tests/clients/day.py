"""An operator's day on a rack of 200, of which node01 to node04 have BMCs and are rack 1."""

import json
import re
import urllib.request

from browsing import (
    DATA,
    DIRECT,
    HTTP,
    LEAST_CONTRAST,
    PATIENCE_MS,
    boot_steps,
    button,
    fetch,
    mac,
    picture,
    rackboot,
    sign_in,
    tile,
)
from playwright.sync_api import expect

MOST_TABS = 150
# A notice goes by itself, maybe before a slow test has looked.
KEEP_NOTICES = """() => {
    const toasts = document.getElementById("toasts");
    window.notices = "";
    new MutationObserver(() => (notices += toasts.textContent)).observe(toasts, {childList: true});
}"""
AWAIT_NOTICE = """async ([text, patience]) => {
    for (const end = Date.now() + patience; !notices.includes(text); ) {
        if (Date.now() > end) throw new Error(`no notice said "${text}": ${notices}`);
        await new Promise((wake) => setTimeout(wake, 20));
    }
    document.querySelectorAll(".toast:not(.pending) button").forEach((it) => it.click());
}"""
HARDWARE = {
    "vendor": "Supermicro",
    "model": "SYS-1029U",
    "cpus": 64,
    "memory_bytes": 256 << 30,
    "firmware": {"mode": "uefi", "version": "3.8"},
    "storage": {
        "disks": [
            {
                "name": "sda",
                "serial": "S64F",
                "model": "PM893",
                "bus": "sata",
                "size_bytes": 480 * 10**9,
                "sector_bytes": 512,
            }
        ]
    },
    "nics": [{"mac": mac(1), "link": True, "speed_mbps": 25000, "switch": "tor-1", "port": "Eth7"}],
}


class User:
    """Uses the mouse alone, or the keyboard alone, apart from typing."""

    def __init__(self, page, hand, width):
        self.page, self.hand, self.width = page, hand, width
        self.dialog = page.get_by_role("dialog")
        page.set_viewport_size({"width": width, "height": 800})

    def reach(self, control):
        expect(control).to_be_enabled()
        key = control.evaluate(
            """(it) => document.activeElement.compareDocumentPosition(it)
                & Node.DOCUMENT_POSITION_PRECEDING ? "Shift+Tab" : "Tab" """
        )
        for _ in range(MOST_TABS):
            if control.evaluate("(it) => it === document.activeElement"):
                return
            self.page.keyboard.press(key)
        raise AssertionError(f"{key} does not reach {control}")

    def use(self, control, key="Enter"):
        if self.hand == "mouse":
            control.click()
        else:
            self.reach(control)
            self.page.keyboard.press(key)

    def type(self, field, text):
        field.click() if self.hand == "mouse" else self.reach(field)
        self.page.keyboard.press("Control+A")
        self.page.keyboard.insert_text(text)

    def open(self, verb, shown):
        """Opens an action's dialog, and waits until it has listed something."""
        main = self.page.get_by_role("main")
        item = main.locator(f'button[aria-label="{verb}"]')
        expect(item).to_be_enabled()
        if not item.is_visible():
            self.use(main.locator("summary"))
        self.use(item)
        expect(self.dialog).to_contain_text(shown)

    def confirm(self, verb, said=None):
        self.use(button(self.dialog, verb))
        expect(self.dialog).to_have_count(0)
        if said:
            self.page.evaluate(AWAIT_NOTICE, [said, PATIENCE_MS])

    def go(self, tab):
        self.use(self.page.get_by_role("navigation").get_by_role("link", name=tab))

    def visit(self, name):
        self.go("Machines")
        self.type(self.page.get_by_role("searchbox"), name)
        expect(self.page.locator("a.machine")).to_have_count(1)
        self.use(tile(self.page, name))
        expect(self.page.get_by_role("heading", level=1)).to_have_text(name)

    def look(self, name):
        """It fits the screen, and can be read, in both themes."""
        for scheme in ["dark", "light"]:
            self.page.emulate_media(color_scheme=scheme)
            ratio, text = self.page.evaluate(LEAST_CONTRAST)
            assert ratio >= 4.5, f"{text!r} has a contrast of {ratio} in {name}, {scheme}"
            assert self.page.evaluate("document.documentElement.scrollWidth") <= self.width, name
            picture(self.page, f"{name}-{scheme}-{self.width}")


def status(name):
    return json.loads(rackboot("machine", "show", name, "--json"))


def select_and_act(user):
    page, bar = user.page, user.page.get_by_role("region", name="Selection")
    expect(page.locator(".chip.all")).to_have_text("All200")
    expect(page.locator(".chip.off")).to_have_text("Off4")
    user.use(button(page, "Select"))
    user.use(button(page, "Select Rack 1"))
    expect(bar).to_contain_text("4 selected")
    user.use(tile(page, "node01"), "Space")
    expect(bar).to_contain_text("3 selected")
    user.look("selection")
    user.open("Power on", "node04power off")
    user.confirm("Power on", "done for 3 machines")
    expect(tile(page, "node04")).to_have_accessible_name(re.compile("power on"))
    expect(tile(page, "node01")).to_have_accessible_name("node01: off, power off")

    user.use(button(page, "Select"))
    user.type(page.get_by_role("searchbox"), "node19")
    user.use(button(page, "Select"))
    user.use(button(bar, "Select all 11"))
    user.open("Label", "no change")
    user.type(user.dialog.get_by_label("Set"), "system=install team=big data")
    expect(user.dialog).to_contain_text("group: all → install")
    user.confirm("Label", "Labelled 11 machines")
    assert status("node199")["machine"]["labels"]["team"] == "big data"

    rackboot("machine", "lock", "node19")
    user.open("Provision", "1 of them would be refused")
    expect(user.dialog.get_by_text("Overwrites /dev/sda")).to_have_count(10)
    expect(user.dialog.locator("form:valid")).to_have_count(0)
    user.type(user.dialog.get_by_label("Type 10 to confirm"), "10")
    user.look("provision")
    user.confirm("Provision", "done for 10 machines")


def follow_operations(user):
    page = user.page
    user.go("Operations")
    expect(page.get_by_role("row", name="awaiting boot")).to_have_count(10)
    user.use(button(page, "Cancel the provision of node199"))
    user.confirm("End it")
    expect(page.get_by_role("row", name="node199")).to_contain_text("cancelled")

    user.go("Machines")
    user.open("Cancel operation", "2 of them would be refused")
    user.confirm("End the operation of", "Cancelled for 9 machines")
    user.open("Roll out", "Type 10 to confirm")
    user.type(user.dialog.get_by_label("Type 10 to confirm"), "10")
    user.confirm("Roll out")
    rollout = page.locator(".panel", has=page.get_by_role("progressbar"))
    expect(rollout.get_by_role("row", name="node190")).to_contain_text("running")
    for verb, asks, state in [
        ("Pause", 0, "paused"),
        ("Resume", 1, "running"),
        ("Abort", 1, "aborted"),
    ]:
        user.use(rollout.get_by_role("button", name=verb))
        if asks:
            user.confirm(verb)
        expect(rollout.locator(".panel-head .pill")).to_have_text(state)
        if verb == "Pause":
            user.look("operations")
    user.go("Machines")
    user.use(button(page, "Select"))


def ramdisk(number, *reports):
    script = fetch(f"/ipxe?mac={mac(number)}")
    url = HTTP + re.search(r"rackboot.ramdisk=\S*(/boot/\S+)", script)[1] + "/ramdisk"
    for report in reports:
        DIRECT.open(urllib.request.Request(url, json.dumps(report).encode())).read()


def work_on_one_machine(user):
    page, dialog = user.page, user.dialog
    user.visit("node01")
    user.open("Inspect", "and inspect it")
    user.confirm("Inspect", "node01: powered on, and booting")
    ramdisk(1, "started", {"inspected": HARDWARE})
    expect(page.get_by_role("row", name="S64F")).to_contain_text("480 GB")
    expect(page.get_by_role("row", name="tor-1")).to_contain_text("Eth7")
    user.use(button(page, "Check now"))
    expect(page.get_by_text(re.compile(r"\d+ sensors?"))).to_be_visible()

    user.use(button(page, "Connect"))
    expect(page.get_by_text("connected", exact=True)).to_be_visible()
    expect(page.locator(".terminal .ink2")).to_have_text("login:")
    if user.hand == "mouse":
        page.get_by_label("Console", exact=True).click()
    page.keyboard.type("root/")
    for key in ["Enter", "ArrowUp", "Control+c", "Shift+Tab"]:
        page.keyboard.press(key)
    user.use(button(page, "Esc"))
    expect(page.get_by_label("Console", exact=True)).to_contain_text("heard it all")
    user.look("machine")
    user.use(button(page, "Disconnect"))

    user.open("Erase", "Type its name")
    expect(dialog.get_by_role("listitem")).to_contain_text("S64F")
    user.type(dialog.get_by_label("Type its name"), "node01")
    user.confirm("Erase")
    expect(page.locator(".notice.booting")).to_contain_text("Erase: awaiting boot")
    user.open("Lock", "in group all")
    user.confirm("Lock", "Locked node01")
    expect(page.locator(".notice.booting")).to_have_count(0)
    user.open("Unlock", "in group all")
    user.confirm("Unlock", "Unlocked node01")
    user.open("Boot once", 'boot profile "live"')
    user.confirm("Boot once")
    expect(page.locator(".notice.booting")).to_contain_text("Boot: awaiting boot")
    user.open("Release", "end its allocation")
    user.confirm("Release", "node01: released")

    user.open("Edit", "BMC password")
    user.type(dialog.get_by_label("Disk to install on"), "serial=S64F")
    user.type(dialog.get_by_label("BMC password"), "mistyped")
    user.use(button(dialog, "Save"))
    expect(dialog.get_by_role("alert")).to_contain_text("password")
    user.look("edit")
    assert status("node01")["machine"]["disk"] == ""
    user.type(dialog.get_by_label("BMC password"), "password")
    user.confirm("Save", "Saved node01")
    user.open("Rename", "New name")
    user.type(dialog.get_by_label("New name"), "web1")
    user.confirm("Rename")
    expect(page.get_by_role("heading", level=1)).to_have_text("web1")
    assert status("web1")["machine"]["disk"] == "serial=S64F"
    rackboot("power", "status", "web1")
    user.open("Remove", "web1discovered")
    user.confirm("Remove", "Removed web1")
    expect(page.locator(".chip.all")).to_be_visible()
    assert not list(DATA.glob("machines/web1.*"))


def see_faults_go(user):
    page = user.page
    rackboot("machine", "set", "node50", "--trust", "armed", "--ip", "127.0.0.1")
    user.visit("node50")
    expect(button(page, "Shut down")).to_be_disabled()
    expect(page.locator(".reasons")).to_contain_text("It has no BMC")
    list(boot_steps(50))
    expect(page.locator(".diagnosis")).to_contain_text("approve")
    user.open("Approve", "from 127.0.0.1")
    user.confirm("Approve", "Approved node50")
    expect(page.locator(".diagnosis")).to_have_count(0)

    kernel = DATA / "assets/vmlinuz"
    kernel.unlink()
    rackboot("machine", "set", "node51", "--trust", "open")
    steps = boot_steps(51)
    next(steps)
    next(steps)
    user.visit("node51")
    expect(page.locator(".diagnosis")).to_contain_text("vmlinuz")
    kernel.write_text("a kernel")
    expect(page.locator(".notice.ready")).to_contain_text("has been mended")
    expect(page.locator(".diagnosis")).to_have_count(0)

    user.use(button(page, "generic"))
    expect(page.locator(".config")).to_have_text("PLACEHOLDER-TOKEN")
    (DATA / "generic/token").write_text("edited")
    expect(page.locator(".config")).to_have_text("edited")


def discover_bmcs(user, port):
    page, dialog = user.page, user.dialog
    user.go("Discovered")
    user.use(button(page, "Find BMCs"))
    form = {"Addresses": "127.0.0.1", "Protocols": f"ipmi:{port}", "BMC user": "admin"}
    for label, text in (form | {"BMC password": "password"}).items():
        user.type(dialog.get_by_label(label), text)
    user.confirm("Search")
    expect(page.get_by_role("row", name=f":{port}")).to_contain_text("new, as")
    user.look("bmcs")
    user.use(button(page, "Declare 1"))
    user.confirm("Declare", "Declared 1 machine")
    assert f":{port}" in rackboot("machine", "list", "--json")


def day(page, hand, width, spare_port):
    user = User(page, hand, int(width))
    sign_in(page)
    page.evaluate(KEEP_NOTICES)
    select_and_act(user)
    follow_operations(user)
    work_on_one_machine(user)
    see_faults_go(user)
    discover_bmcs(user, spare_port)
