"""The page in headless Chromium, driven over its DevTools pipe."""

import json
import os
import shutil
import subprocess
import threading

import pytest
from audit.audit_kit import RULES, TOOLS, audit, history, request, timed
from audit.transcript_kit import CALLS, audited, claude_code
from support import assistant, call, text, tool, user

from warmprompt.audit.auditor import audit_logs
from warmprompt.audit.entries import Skipped
from warmprompt.audit.example import EXAMPLE
from warmprompt.report.audit_page import audit_page

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]


class Tab:
    def __init__(self, process, folder):
        self.process, self.folder, self.sent, self.events, self.session = process, folder, 0, [], {}
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", **target, flatten=True)
        self.send("Page.enable")
        self.send("Network.enable")

    def send(self, method, **params):
        self.sent += 1
        message = {"id": self.sent, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.sent:
            pass
        return answer["result"]

    def receive(self):
        data = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium ended"
            data += byte
        self.events.append(json.loads(data))
        return self.events[-1]

    def show(self, result, width=1080):
        page = self.folder / f"{self.sent}.html"
        page.write_text(audit_page(result), encoding="utf-8")
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.send("Page.navigate", url=page.as_uri())
        while not any(event.get("method") == "Page.loadEventFired" for event in self.events):
            self.receive()

    def value(self, expression):
        return self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)["result"][
            "value"
        ]

    def each(self, selector, expression):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def click(self, selector):
        place = "(e.scrollIntoView({block: 'center'}), e.getBoundingClientRect().toJSON())"
        box = self.each(selector, place)[0]
        at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **at)
        self.value("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(0))))")

    def visible(self, selector):
        return [words for words in self.each(selector, "e.checkVisibility() && e.textContent") if words]

    def overflows(self):
        return self.value("document.documentElement.scrollWidth > innerWidth")


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium or not shutil.which("sh"):
        pytest.skip("Chromium is not on PATH")
    folder = tmp_path_factory.mktemp("browser")
    # The pipe is on descriptors 3 and 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", chromium, *FLAGS, f"--user-data-dir={folder}"]
    environment = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        watchdog = threading.Timer(100, process.kill)
        watchdog.start()
        try:
            yield Tab(process, folder)
        finally:
            watchdog.cancel()
            process.terminate()


@pytest.fixture(scope="module")
def example():
    return audit_logs([EXAMPLE])


def test_the_page_shows_totals_and_loads_nothing_else(tab, example):
    tab.show(example)
    assert tab.visible(".totals b")[:2] == [f"{example.hit_rate:.0%}", "9"]
    assert tab.visible("summary span b") == [finding.title for finding in example.findings]
    assert "Through warmprompt" in tab.visible("td")
    assert [event.get("method") for event in tab.events].count("Network.requestWillBeSent") == 1


def test_the_chart_is_to_scale_and_marks_misses_and_pauses(tab, example):
    tab.show(example)
    heights = tab.each(".bar i", "e.getBoundingClientRect().height")
    tokens = [count for row in example.rows for count in (row.billed.read, row.billed.written, row.billed.uncached)]
    assert heights == pytest.approx([count * max(heights) / max(tokens) for count in tokens], abs=1)
    assert max(heights) > 100
    assert tab.each(".bar", "e.hasAttribute('href')") == [row.cause is not None for row in example.rows]
    assert tab.visible(".paused small") == ["12 min"]


def test_a_click_on_a_finding_shows_its_diff(tab, example):
    tab.show(example)
    assert "edit, read, search, test" not in tab.visible("del")
    tab.click("details:nth-of-type(4) summary")
    assert (tab.visible("del")[-1], tab.visible("ins")[-1]) == ("edit, read, search, test", "test, search, read, edit")


def test_a_click_on_a_miss_opens_its_finding(tab, example):
    tab.show(example)
    assert tab.visible("#finding-5 del") == []
    tab.click('.bar[href="#finding-5"]')
    assert tab.visible("#finding-5 del") == ["<reminder>Run the tests before you finish.</reminder>"]


def test_log_text_stays_text(tab):
    markup = "</pre>\"'><img src=x><script>document.title=1</script>{{ 7 * 7 }}"
    unanswered = request([user("Hi"), assistant([call(markup)]), user([text("Stop.")])])
    result = audit(
        [
            request(history(0)),
            request(history(1), RULES + markup),
            request(history(2), tools=[*TOOLS, tool(markup)]),
            unanswered,
        ]
    )
    result.skipped.append(Skipped(markup, 1, markup))
    for row in result.rows:
        row.file = markup
    tab.show(result)
    assert tab.each("img, script", "e.outerHTML") == []
    for selector in ("h1 + p", ".rule", "summary", "ins", "body > p:last-of-type"):
        assert any(markup in words for words in tab.each(selector, "e.textContent")), selector


@pytest.mark.parametrize("width", [375, 1080])
def test_a_long_log_and_long_words_fit_the_window(tab, width):
    short = [request(history(turn % 2, turn // 2), RULES + "x" * 900 * (turn % 2)) for turn in range(450)]
    tab.show(audit(timed(short)), width)
    assert len(tab.each("body > .chart .bar", "0")) == 150
    assert not tab.overflows()
    assert tab.each("h2", "e.textContent")[0].endswith("as means of 3 requests")
    assert len(tab.visible("body > .chart .bar span")) == (6 if width == 375 else 17)


@pytest.mark.parametrize("width", [375, 1080])
def test_many_conversations_are_shown_by_day_and_the_dearest_each_with_a_chart(tab, tmp_path, width):
    markup = "<img src=x>" + "y" * 200

    def session(number):
        calls = [each._replace(at=each.at + number * 2 * 86_400, written=each.written + number) for each in CALLS]
        return claude_code(calls, f"s{number}-", sessionId=f"s{number}", cwd=f"/{markup}/{number % 3}")

    result = audited(tmp_path, *map(session, range(12)))
    tab.show(result, width)
    heights = tab.each(".days .bar", "[...e.querySelectorAll('i')].reduce((sum, i) => sum + i.offsetHeight, 0)")
    assert len(heights) >= 23
    assert 12 <= sum(height > 0 for height in heights) <= 24
    assert tab.each(".conversation", "e.querySelectorAll('.bar').length") == [4] * 10
    assert tab.each(".conversation", "e.querySelector('.bar[href]').hash") == ["#finding-1"] * 10
    assert {"By day", "By project"} <= set(tab.visible("h2"))
    assert tab.each("img", "0") == []
    assert not tab.overflows()


def test_many_pauses_are_ticks_that_leave_the_bars_in_view(tab):
    tab.show(audit(timed([request(history(0))] * 30, 600)))
    assert tab.each(".paused", "getComputedStyle(e).borderLeftWidth") == ["0px"] * 29
    assert set(tab.each(".paused", "getComputedStyle(e, '::after').borderLeftWidth")) == {"1px"}
