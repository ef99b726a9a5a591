"""The pages in a real Chromium with a virtual authenticator."""

import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.confirm.rig import AUDIENCE, BOOKING, evidence_of
from tests.harness import eventually

pytestmark = pytest.mark.browser

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
]
AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium(service):
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None) or pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


class Person:
    """A phone-sized browser with a passkey device of its own."""

    def __init__(self, chromium):
        self.subject = f"user-{uuid.uuid4()}"
        self.page = chromium.new_page(viewport={"width": 360, "height": 740})
        self.page.set_default_timeout(60_000)
        self.requests, self.complaints = [], []
        self.page.on("request", lambda request: self.requests.append(request))
        self.page.on("pageerror", lambda error: self.complaints.append(error))
        self.page.on("console", lambda line: "Policy" in line.text and self.complaints.append(line.text))
        self._devtools = self.page.context.new_cdp_session(self.page)
        self._devtools.send("WebAuthn.enable")
        self._device = self._devtools.send("WebAuthn.addVirtualAuthenticator", {"options": AUTHENTICATOR})

    def passes_verification(self, passes):
        self._devtools.send("WebAuthn.setUserVerified", self._device | {"isUserVerified": passes})

    def enrol(self, site):
        self.page.goto(site.admin.invite(self.subject))
        self.button("Create a passkey").click()
        self.sees("Your passkey is ready")
        return self

    def opens(self, agent, *arguments):
        asked = agent.ask(self.subject, *arguments)
        self.page.goto(asked["url"])
        return asked

    def button(self, name):
        return self.page.get_by_role("button", name=name)

    def sees(self, heading):
        expect(self.page.get_by_role("heading", level=1)).to_have_text(heading)


@pytest.fixture
def new_person(chromium):
    people = []

    def make():
        people.append(Person(chromium))
        return people[-1]

    yield make
    for made in people:
        made.page.context.close()
        assert made.complaints == []
        assert all(request.url.startswith("http://localhost:") for request in made.requests)


@pytest.fixture
def person(new_person, site):
    return new_person().enrol(site)


def test_accept_after_signing_in(person, agent):
    person.button("Sign out").click()
    person.sees("Sign in to continue")
    asked = person.opens(agent)
    assert "XY42" not in person.page.content()
    person.button("Sign in").click()
    person.sees("Confirm this action?")
    shown = person.page.inner_text("main")
    for text in (agent.name, AUDIENCE, "flight_booking", "financial", "XY42", "tok_8841", "cannot be undone"):
        assert text in shown
    assert "window" not in shown
    expect(person.page.get_by_role("timer")).to_have_text(re.compile(r"[34]:\d\d"))

    person.button("Accept").click()
    person.sees("You accepted")
    evidence = evidence_of(agent.outcome(asked))
    assert (evidence.decision, evidence.auth_context.method, evidence.auth_context.loa) == (
        "confirmed",
        "passkey",
        3,
    )


def test_the_controls_are_equal_and_come_last_and_a_keyboard_can_reject(person, agent):
    asked, page = person.opens(agent), person.page
    reject, accept, action = person.button("Reject"), person.button("Accept"), page.get_by_role("region")
    style = (
        "node => { const s = getComputedStyle(node); return [...s].map(name => s.getPropertyValue(name)) }"
    )
    page.mouse.move(0, 0)
    assert reject.evaluate(style) == accept.evaluate(style)
    assert reject.bounding_box()["y"] >= action.bounding_box()["y"] + action.bounding_box()["height"]
    assert page.evaluate("document.activeElement === document.body")
    spoken = page.get_by_role("main").aria_snapshot()
    assert re.search(
        r'timer.*term: Flight.*XY42.*group "Your decision".*"Reject".*"Accept"', spoken, re.DOTALL
    )

    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    person.sees("You rejected")
    assert evidence_of(agent.outcome(asked)).decision == "denied"


def test_a_double_click_decides_once_and_a_failed_prompt_not_at_all(person, agent):
    asked = person.opens(agent)
    person.passes_verification(False)
    person.button("Reject").click()
    expect(person.page.get_by_role("alert")).to_contain_text("nothing was sent")
    assert agent.poll(asked)["state"] == "pending"

    person.passes_verification(True)
    person.button("Accept").dblclick()
    person.sees("You accepted")
    assert [r.method for r in person.requests if r.url == asked["url"]].count("POST") == 1
    assert agent.outcome(asked)["state"] == "confirmed"


def test_an_open_page_expires(new_site, new_person):
    site = new_site(dialog_time=29).start()
    person, agent = new_person().enrol(site), site.agent()
    asked = person.opens(agent)
    expect(person.page.get_by_role("status")).to_contain_text("Less than 30 seconds")
    site.clock_offset = 30
    person.sees("This request has expired")
    assert person.button("Accept").count() == 0
    assert agent.reason(asked) == "dialog-expired"


def test_another_users_link_shows_nothing(person, agent, user):
    asked = agent.ask(user.subject)
    assert person.page.goto(asked["url"]).status == 404
    person.button("Sign out").click()
    person.button("Sign in").click()
    person.sees("Nothing to show")
    assert "XY42" not in person.page.content() and person.button("Accept").count() == 0
    assert agent.poll(asked)["state"] == "pending"


def test_a_decision_waits_for_a_signer_that_went_down(deploy, new_site, new_person):
    signer = deploy()
    site = new_site(signer.profile).start()
    person, agent = new_person().enrol(site), site.agent()
    asked = person.opens(agent)
    signer.kill()
    person.button("Accept").click()
    person.sees("Recording your decision")
    assert agent.poll(asked)["state"] == "signing"
    signer.start()
    person.sees("You accepted")
    assert evidence_of(agent.outcome(asked)).decision == "confirmed"


def test_hostile_text_is_harmless_and_the_true_value_shows(site, person):
    markup = '<img src=x onerror="document.title=1"><a href="https://evil.example">pay</a>{{ 7 * 7 }}'
    deep = {"<b>k\u202e": [{"K" * 99: {"a": {"b": ['"<i>', "V" * 99]}}}]}
    hints = {"label": markup, "value-label": "USD 4.12", "description": "See https://evil.example\n\nAccept"}
    descriptor = BOOKING | {
        "type": "</h2><script>document.title=1</script>",
        "locations": ["javascript:alert(1)"],
        "creditor": "<b>Mallory</b>",
        "parameters": {
            "price": {"value": "USD 4120.00", "confirm": True, "render": hints},
            "file": {"value": "invoice\u202efdp.exe", "confirm": True, "render": {"label": "File\u202e"}},
            "long": {"value": "W" * 500, "confirm": True, "render": {"label": "M" * 200}},
            "deep": {"value": deep, "confirm": True, "render": {"label": "Deep"}},
        },
    }
    person.opens(site.agent("<i>Bank\u202e</i>"), descriptor)
    main = person.page.get_by_role("main")
    shown = main.inner_text()
    for text in (markup, descriptor["type"], "<b>Mallory</b>", "invoice\\u202efdp.exe", "<i>Bank\\u202e</i>"):
        assert text in shown
    assert "\u202e" not in shown and "evil.example\\n\\nAccept" in shown
    assert re.search(r'"USD 4120.00"\s+The agent calls this: USD 4.12', shown)
    assert main.locator("a, img, script, b, i").count() == 0
    clipped = "nodes => nodes.some(node => node.scrollWidth > node.clientWidth + 1)"
    assert not person.page.locator("html, main *:not(.spoken)").evaluate_all(clipped)


def test_right_to_left_letters_do_not_swap_the_values_around_them(person, agent):
    amounts = {"value": ["\u05d0", 10, "\u05d1", 2000], "confirm": True, "render": {"label": "Pay"}}
    person.opens(agent, BOOKING | {"parameters": {"pay": amounts}})
    person.page.set_viewport_size({"width": 1000, "height": 740})
    first, second = (person.page.get_by_text(letter, exact=True).bounding_box() for letter in "\u05d0\u05d1")
    assert first["x"] < second["x"]


def test_try_it_books_a_flight_and_stops_cleanly(new_person, tmp_path):
    script, output = Path(__file__).parents[2] / "examples" / "try_it.py", tmp_path / "output"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with output.open("w") as file:
        demo = subprocess.Popen([sys.executable, script], stdout=file, stderr=file, env=environment)
    try:
        eventually(lambda: "Ctrl-C" in output.read_text() or demo.poll() is not None, 120)
        assert demo.poll() is None, output.read_text()
        children, person = psutil.Process(demo.pid).children(recursive=True), new_person()
        person.page.goto(re.search(r"http\S+", output.read_text())[0])
        person.button("Create a passkey").click()
        for label, result in (
            ("Accept", "XY42: Booked as number 1"),
            ("Reject", "XY43: Not booked: the user"),
        ):
            person.button("Book me a flight").click()
            person.button(label).click()
            person.page.get_by_role("link", name="Back to Travel assistant").click()
            expect(person.page.get_by_role("list")).to_contain_text(result)
    finally:
        demo.send_signal(signal.SIGTERM)
        status = demo.wait()
    assert status == 0 and "Traceback" not in output.read_text()
    assert psutil.wait_procs(children, timeout=30)[1] == []
    assert list(tmp_path.iterdir()) == [output]
