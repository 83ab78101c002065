"""What the scenarios of browser.py share."""

import os
import re
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from playwright.sync_api import expect

SCENARIO, RACKBOOT, HTTP, CHROMIUM = sys.argv[1:]
DATA = Path(os.environ["RACKBOOT_DATA_PATH"])
PATIENCE_MS = 120_000
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def rackboot(*args):
    return subprocess.run([RACKBOOT, *args], check=True, capture_output=True, text=True).stdout


def fetch(target):
    try:
        return DIRECT.open(HTTP + target).read().decode()
    except urllib.error.HTTPError:
        return ""


def mac(number):
    return f"52:54:00:77:{number >> 8:02x}:{number & 255:02x}"


def boot_steps(number, query=""):
    """Makes the machine's next request each time that it is advanced."""
    script = fetch(f"/ipxe?mac={mac(number)}{query}")
    yield
    for target in re.findall(r"/assets/\S+", script) + re.findall(r"/boot/\S+", script):
        fetch(target)
        yield


def sign_in(page, *flags):
    link = rackboot("ui", *flags).strip()
    page.goto(link)
    expect(page.get_by_role("navigation")).to_be_visible()
    return link


def tile(page, name):
    return page.locator(f'a[data-name="{name}"]')


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def picture(page, name):
    if "SCREENSHOTS" in os.environ:
        path = Path(os.environ["SCREENSHOTS"], f"{name}.png")
        page.screenshot(path=path, animations="disabled")


# The least contrast of any text against what is behind it, by WCAG's formula.
LEAST_CONTRAST = """() => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const light = (colours) => {
        for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((it) => it / 255)
            .map((it) => (it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (it) =>
        it ? [...behind(it.parentElement), getComputedStyle(it).backgroundColor] : [];
    const hasText = (it) => [...it.childNodes].some((node) => node.nodeValue?.trim());
    return [...document.body.querySelectorAll("*")]
        .filter((it) => hasText(it) && it.checkVisibility())
        .map((it) => {
            const ratio = light([getComputedStyle(it).color]) / light(behind(it));
            return [Math.max(ratio, 1 / ratio), it.textContent];
        })
        .sort((a, b) => a[0] - b[0])[0];
}"""
