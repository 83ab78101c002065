"""Someone at the page, with one hand and one width of screen."""

from browsing import LEAST_CONTRAST, PATIENCE_MS, button, picture, sign_in, tile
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

    def pick(self, name, *held):
        """Selects a machine, or deselects it. Tab reaches only the first of each rack."""
        wanted = tile(self.page, name)
        if self.hand == "mouse":
            return wanted.click(modifiers=held)
        self.reach(self.page.locator(".rack", has=wanted).locator("a.machine").first)
        for _ in range(wanted.evaluate("(it) => [...it.parentNode.children].indexOf(it)")):
            self.page.keyboard.press("ArrowDown")
        return self.page.keyboard.press("+".join([*held, "Space"]))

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

    def sign_in(self, *flags):
        sign_in(self.page, *flags)
        self.page.evaluate(KEEP_NOTICES)
