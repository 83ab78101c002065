"""What the page says follows the rack, and it can find any machine."""

import json
import re

from browsing import DATA, boot_steps, button, mac, rackboot, tile
from playwright.sync_api import expect


def mend_a_password(user):
    page, file = user.page, DATA / "machines/node03.json"
    right = file.read_text()
    machine = json.loads(right)
    machine["bmc"]["password"] = "mistyped"
    file.write_text(json.dumps(machine | {"labels": {"rack": "1", "login": "wrong"}}))
    user.visit("node03")
    expect(page.get_by_text("login=wrong")).to_be_visible()
    user.open("Power off", "node03")
    user.confirm("Power off", "wrong password")
    expect(page.locator(".diagnosis")).to_contain_text("wrong password")

    file.write_text("{")
    expect(page.get_by_text("Its file does not load")).to_be_visible()
    file.write_text(right)
    expect(page.get_by_text("login=wrong")).to_have_count(0)
    rackboot("power", "status", "node03")
    expect(page.locator(".diagnosis, .notice")).to_have_count(0)
    user.go("Machines")
    expect(tile(page, "node03")).to_have_accessible_name(re.compile("power on"))
    expect(tile(page, "node03")).not_to_have_accessible_name(re.compile("fail"))


def follow_the_catalog(user):
    page, kernel = user.page, DATA / "assets/vmlinuz"
    user.go("Catalog")
    expect(page.get_by_role("row", name="generic/token").first).to_be_visible()
    kernel.unlink()
    expect(page.locator(".fault.failed").first).to_contain_text("vmlinuz")
    expect(page.locator("#fault-count")).to_have_text("2")
    user.look("catalog")
    kernel.write_text("a kernel")
    expect(page.locator(".fault.failed")).to_have_count(0)
    expect(page.locator("#fault-count")).to_be_empty()


def follow_a_rollout(user):
    page = user.page
    rackboot("machine", "set", "node7[0-1]", "--trust", "open")
    rackboot("rollout", "start", "node7[0-1]", "--until", "config", "--yes", "--no-wait")
    user.go("Operations")
    for done, number in enumerate([70, 71]):
        expect(page.get_by_role("progressbar", name=f"{done} of 2 done")).to_be_visible()
        waiting = page.get_by_role("row", name=f"node{number}").filter(has_text="awaiting boot")
        expect(waiting.filter(has_text="live")).to_be_visible()
        list(boot_steps(number))
    expect(page.get_by_role("progressbar", name="2 of 2 done")).to_be_visible()


def search(user):
    page = user.page
    for number in [25, 26]:
        name = f"fra1-prod-k8s-worker-{number}-gpu.example.com"
        rackboot("machine", "add", name, "--mac", mac(300 + number), "--label", "rack=70")
    bmc = json.loads((DATA / "machines/node04.json").read_text())["bmc"]["address"]
    user.go("Machines")
    for text, count in [("5254.0077.0004", 1), (bmc, 1), ("rack 7", 28), ("rack 70", 2)]:
        user.type(page.get_by_role("searchbox"), text)
        expect(page.locator("a.machine")).to_have_count(count)
    page.reload()
    expect(page.locator("a.machine .name > :last-child")).to_have_text(["-25-gpu", "-26-gpu"])


def lose_the_server(user):
    page = user.page
    user.go("Operations")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    user.look("lost")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)

    user.visit("node60")
    user.open("Lock", "in group all")
    user.confirm("Lock")
    user.use(button(page, "Sign out"))
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.locator(".toast").count() == 0


def keep_to_the_truth(user):
    mend_a_password(user)
    follow_the_catalog(user)
    follow_a_rollout(user)
    search(user)
    lose_the_server(user)
