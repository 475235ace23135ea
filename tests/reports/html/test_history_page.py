"""The page of `gpushard history` in Chromium."""

from click.testing import CliRunner

from gpushard.cli.history import command
from gpushard.store.retention import Retention
from gpushard.store.run_record import add_runs
from tests.reports.journals import HOSTILE, MARKUP
from tests.support.past import past_run

NASTY = MARKUP + HOSTILE + "w" * 200


def test_each_finding_has_its_strip_and_hostile_text_stays_text(script, browser, address):
    flaky, broken, slower, hanger, card = (f"{kind}{NASTY}" for kind in "fbshc")
    runs = [
        past_run(
            night,
            {flaky: "FPPP"[night % 4], broken: "PF"[night >= 17], slower: "P"},
            {slower: 9 if night >= 10 else 3},
            incidents=[[(card, {})], [("GPU-1", {hanger: 0.001})], [], []][night % 3 + night // 15],
            cards={card: 1, "GPU-1": 9},
            commit=f"{night}{NASTY}",
            suite=NASTY,
        )
        for night in range(20)
    ]
    add_runs(record := script.directory / "record", runs, Retention())
    arguments = [str(record), "--html", str(script.directory / "page.html")]
    assert "\x1b" not in CliRunner().invoke(command, arguments, catch_exceptions=False).stdout

    page, complaints = browser.new_page(), []
    page.on("console", lambda message: complaints.append(message))
    page.goto(f"{address}/page.html")
    assert [m.text for m in complaints if "favicon" not in m.location["url"] + m.text] == []
    assert page.title() == "History: gpushard"
    assert page.locator("script, img, style, [style]").count() == 0
    assert page.locator(".tile b").all_inner_texts() == ["1"] * 5
    for link in page.locator("a[href]").evaluate_all("all => all.map(a => a.getAttribute('href'))"):
        assert MARKUP in page.locator(f"{link} .name").first.inner_text()
        assert "gpushard " in page.locator(f"{link} .command").inner_text()
        assert page.locator(f"{link} .strip").first.locator("rect").count() == 20

    def bars(selector, expression):
        return page.locator(selector).evaluate_all(f"all => all.map(e => {expression})")

    red = [fill == "rgb(204, 41, 54)" for fill in bars("#flaky rect", "getComputedStyle(e).fill")]
    assert red == [True, False, False, False] * 5
    assert bars("#slower rect", "Math.round(e.getBBox().height)") == [9] * 10 + [26] * 10
    assert page.locator("#suspects rect.void").count() == 7
    for width in (1280, 400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()
