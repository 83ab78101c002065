"""An operator's day on a rack of 200, of which node01 to node04 have BMCs and are rack 1."""

import json
import re
import urllib.request

from browsing import DATA, DIRECT, HTTP, boot_steps, button, fetch, mac, rackboot, tile
from playwright.sync_api import expect
from truths import keep_to_the_truth
from user import User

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


def status(name):
    return json.loads(rackboot("machine", "show", name, "--json"))


def power_a_selection(user):
    page, bar = user.page, user.page.get_by_role("region", name="Selection")
    user.use(button(page, "Select"))
    user.pick("node02")
    user.pick("node03", "Shift")
    expect(bar).to_contain_text("2 selected")
    for verb, shown, power in [
        ("Power cycle", "node03it is off now", "on"),
        ("Power off", "node03it is on now", "off"),
        ("Power on", "node03it is off now", "on"),
    ]:
        expect(tile(page, "node03")).not_to_have_accessible_name(re.compile(f"power (unk|{power})"))
        user.open(verb, shown)
        user.confirm(verb, "done for 2 machines")
    user.pick("node05")
    top = page.evaluate("scrollY")
    user.open("Shut down", "node05Left out: it has no BMC, and no agent")
    assert user.hand != "mouse" or page.evaluate("scrollY") == top
    user.confirm("Shut down", "done for 2 machines")
    expect(tile(page, "node05")).to_have_accessible_name("node05: idle, power unknown")
    expect(bar.locator('button[aria-label="Label"]')).to_be_disabled()
    page.keyboard.press("Escape")
    expect(bar).to_be_hidden()


def select_and_act(user):
    page, bar = user.page, user.page.get_by_role("region", name="Selection")
    expect(page.locator(".chip.all")).to_have_text("All200")
    expect(page.locator(".chip.off")).to_have_text("Off4")
    user.use(button(page, "Select"))
    user.use(button(page, "Select Rack 1"))
    expect(bar).to_contain_text("4 selected")
    user.pick("node01")
    expect(bar).to_contain_text("3 selected")
    user.look("selection")
    user.open("Power on", "node04it is off now")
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
    user.confirm("End them", "Cancelled for 9 machines")
    user.open("Roll out", "Type 10 to confirm")
    user.type(user.dialog.get_by_label("Type 10 to confirm"), "10")
    user.confirm("Roll out")
    rollout = page.locator(".panel", has=page.get_by_role("progressbar"))
    expect(rollout.get_by_role("row", name="node190")).to_contain_text("running")
    user.use(rollout.locator("summary"))
    expect(rollout.get_by_role("row", name="pending")).to_have_count(9)
    user.use(rollout.get_by_role("link", name="node191"))
    expect(page.locator(".notice.warning")).to_contain_text("waits for its turn in a rollout")
    user.go("Operations")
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
            expect(rollout.get_by_role("button", name="Resume")).to_be_focused()
            user.look("operations")
    user.use(button(page, "Resume automation"))
    user.confirm("Resume")
    expect(page.get_by_text("Automation is paused")).to_have_count(0)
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
    expect(page.get_by_text("It has no sensors")).to_be_visible()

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
    view, cursor = (page.locator(it).bounding_box() for it in [".terminal.live", ".cursor"])
    assert view["x"] <= cursor["x"] < view["x"] + view["width"]
    user.look("machine")
    user.use(button(page, "Disconnect"))

    user.open("Erase", "Type its name")
    expect(dialog.get_by_role("listitem")).to_contain_text("S64F")
    user.use(dialog.get_by_label("firmware erase"), "Space")
    expect(dialog.get_by_role("listitem")).to_contain_text("by the drive's firmware")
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

    user.open("Release", "end its allocation")
    user.use(dialog.get_by_label("Then erase"), "Space")
    user.type(dialog.get_by_label("Type its name"), "node01")
    user.look("release")
    rackboot("machine", "inspect", "node01", "--no-wait")
    disks = HARDWARE["storage"]["disks"]
    more = {"disks": [*disks, disks[0] | {"name": "sdb", "serial": "DATA9"}]}
    ramdisk(1, "started", {"inspected": HARDWARE | {"storage": more}})
    user.confirm("Release", "has changed since you looked")

    user.open("Edit", "BMC password")
    user.type(dialog.get_by_label("Metadata"), '{"role_id": 7}')
    user.type(dialog.get_by_label("Disk to install on"), "serial=S64F")
    user.type(dialog.get_by_label("BMC password"), "mistyped")
    user.use(button(dialog, "Save"))
    expect(dialog.get_by_role("alert")).to_contain_text("password")
    user.look("edit")
    assert status("node01")["machine"]["disk"] == ""
    user.type(dialog.get_by_label("BMC password"), "password")
    user.confirm("Save", "Saved node01")
    user.open("Rename", "New name")
    page.keyboard.insert_text("web1")
    user.confirm("Rename")
    expect(page.get_by_role("heading", level=1)).to_have_text("web1")
    assert status("web1")["machine"]["disk"] == "serial=S64F"
    assert status("web1")["machine"]["metadata"] == '{"role_id":7}'
    address = status("web1")["machine"]["bmc"]["address"]
    rackboot("power", "status", "web1")
    user.open("Remove", "web1discovered")
    user.confirm("Remove", "Removed web1")
    expect(page.locator(".chip.all")).to_be_visible()
    assert not list(DATA.glob("machines/web1.*"))
    adopt_again(user, address)


def adopt_again(user, address):
    page, dialog = user.page, user.dialog
    user.go("Discovered")
    user.use(button(page, f"Adopt {mac(1)}"))
    taken = status("node02")["machine"]["bmc"]["address"].replace("127.0.0.1", "localhost")
    form = {"Name": "web2", "BMC address": taken, "BMC user": "admin", "BMC password": "password"}
    for label, text in form.items():
        user.type(dialog.get_by_label(label), text)
    user.use(button(dialog, "Adopt"))
    expect(dialog.get_by_role("alert")).to_contain_text('machine "node02" declares too')
    user.type(dialog.get_by_label("BMC address"), address)
    user.confirm("Adopt", "is now web2")
    rackboot("power", "status", "web2")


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
    user.sign_in("--role", "operator")
    power_a_selection(user)
    user.sign_in()
    select_and_act(user)
    follow_operations(user)
    work_on_one_machine(user)
    see_faults_go(user)
    discover_bmcs(user, spare_port)
    keep_to_the_truth(user)
