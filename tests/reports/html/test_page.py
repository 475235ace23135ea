"""report.html in Chromium, as a local file and under the content policy of Jenkins."""

import pytest

from gpushard.model import decisions, events, suite
from gpushard.model.decisions import StopReason, Verdict
from gpushard.model.settings import LitCommand
from tests.reports.journals import HANG_LINE, HOSTILE, MARKUP, result


def test_the_page_is_styled_and_hostile_text_stays_text(script, browser, address):
    nasty = MARKUP + HOSTILE
    lit = LitCommand(("python3",), "lit", (nasty,), ("test",))
    script.start(2, [nasty], lit=lit, command=[nasty], variables={"HSA_X": nasty})
    script.add(events.NodeWarned(0, nasty))
    script.plan([suite.Test(0, (f"{n}{nasty}{'w' * 500}",)) for n in range(5)], suites=[nasty])
    script.begin(0), script.begin(1, gpu=1)
    script.now = 5
    incident = script.hang(output=nasty)
    script.add(decisions.CheckConcluded(script.keys[0], False, nasty, incident))
    script.recover(incident)
    script.run(0), script.run(1, result("FAIL", nasty + "w" * 5000, elapsed=1))
    script.stop(Verdict.FAILED, 1, StopReason.NO_GPU_LEFT, nasty)
    script.write()

    page, complaints = browser.new_page(), []
    page.on("console", lambda message: complaints.append(message))
    page.goto(f"{address}/report.html")

    def style(selector, name):
        return page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{name}")

    assert [m.text for m in complaints if "favicon" not in m.location["url"] + m.text] == []
    assert page.title() == "Failed: gpushard report"
    assert page.locator("script, img, style, [style]").count() == 0
    assert page.locator("main > *").evaluate_all("all => all.map(e => e.id || e.localName)") == [
        *("header", "failures", "incidents", "reruns", "not-run", "time", "slowest", "provenance")
    ]
    assert style("h1", "color") == style(".band .failed rect", "fill") == "rgb(204, 41, 54)"
    assert style(".band .void rect", "fill") == "rgb(242, 168, 29)"
    assert page.locator(".band .reset").count() == 1
    assert page.locator("#failures .output").inner_text().startswith(MARKUP)
    assert "gpushard run" in page.locator("#failures .command").inner_text()
    assert HANG_LINE in page.locator("#incidents").inner_text()
    assert not page.locator("#reruns table").is_visible()
    page.locator("#reruns summary").click()
    assert page.locator("#reruns table").is_visible()
    for link in page.locator("a[href]").evaluate_all("all => all.map(a => a.getAttribute('href'))"):
        assert page.locator(link).count() if link[0] == "#" else (script.directory / link).is_file()
    for width in (1280, 400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()


@pytest.mark.slow
def test_11567_failures_on_64_gpus_stay_under_5_mb(script):
    names = [f"{'<&>' * 30}/test_{number}.mlir" for number in range(11_567)]
    script.start(gpus=64).plan(names)
    durations = {test: 1.0 + test % 50 for test in range(len(names))}

    def failure(test, seconds):
        return result("FAIL", "&" * (30_000 if test < 300 else 10), elapsed=seconds)

    for _ in range(3):
        script.schedule(durations, failure, until=script.now + 0.5)
        script.recover(script.hang())
    script.schedule(durations, failure)
    page = script.write().text("report.html")
    assert len(page.encode()) < 5_000_000
    assert "Failures (11,567)" in page and "more characters are in results.json" in page


@pytest.mark.parametrize(
    ("code", "finished", "sentence"),
    [
        ("UNSUPPORTED", 2, "nothing was tested"),
        ("PASS", 1, "1 test did not run; --resume finishes the run"),
        ("PASS", 0, "gpushard was killed"),
    ],
)
def test_the_verdict_is_explained(script, code, finished, sentence):
    script.start(gpus=0).plan(2)
    for test in range(finished):
        script.run(test, result(code))
    assert sentence in script.write().text("report.html")
