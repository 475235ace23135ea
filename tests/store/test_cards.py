import subprocess
import sys

import pytest

from gpushard.store import cards
from gpushard.store.cards import Card, CardIncident, CardOutcome, load_cards, record_run


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUSHARD_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


def incident(second=0, suspects=("suite :: a.mlir",)):
    return CardIncident(
        f"2026-01-01T00:00:{second:02}Z", "hang", "unknown", list(suspects), "/runs/1"
    )


def outcome(card="GPU-a", quarantined=None, incidents=(), host="ci"):
    return CardOutcome(card, host, "gfx1100", quarantined, list(incidents))


def test_a_run_with_nothing_to_tell_touches_nothing(state):
    record_run([outcome()], pytest.fail)
    assert not state.exists()
    record_run([outcome(incidents=[incident()])], pytest.fail)
    written = (state / "cards.json").stat()
    record_run([outcome(host="another-container"), outcome("GPU-b")], pytest.fail)
    assert (state / "cards.json").stat().st_ino == written.st_ino


def test_a_quarantine_lasts_until_the_card_serves_a_run():
    record_run([outcome(quarantined="failed its checks", incidents=[incident()])], pytest.fail)
    record_run([outcome("GPU-b")], pytest.fail)
    assert load_cards(pytest.fail).quarantined_by_last_run == {"GPU-a": "failed its checks"}
    record_run([outcome()], pytest.fail)
    after = load_cards(pytest.fail)
    assert after.quarantined_by_last_run == after.kept_out == {}
    assert after.find("GPU-a").incidents == [incident()]


def test_only_a_person_releases_what_a_person_kept_out():
    record_run([outcome(incidents=[incident(1)])], pytest.fail)
    assert cards.keep_out([Card("GPU-a", "ci", "gfx1100")], "hangs daily", pytest.fail)
    record_run([outcome(incidents=[incident(2)])], pytest.fail)
    assert load_cards(pytest.fail).kept_out == {"GPU-a": "hangs daily"}
    assert cards.release(["GPU-a"], pytest.fail)
    after = load_cards(pytest.fail)
    assert (after.kept_out, after.find("GPU-a").incident_count) == ({}, 2)


def test_a_resumed_run_does_not_count_its_incidents_again():
    record_run([outcome(incidents=[incident(1)])], pytest.fail)
    record_run([outcome(incidents=[incident(1), incident(2)])], pytest.fail)
    assert load_cards(pytest.fail).find("GPU-a").incident_count == 2


def test_the_record_is_bounded():
    cards.keep_out([Card("GPU-kept", "ci", "gfx1100")], "hangs daily", pytest.fail)
    record_run([outcome(f"GPU-{n}", incidents=[incident()]) for n in range(300)], pytest.fail)
    suspects = ["\udcff" + "x" * 10_000] * 100
    record_run([outcome(incidents=[incident(n, suspects) for n in range(50)])], pytest.fail)
    after = load_cards(pytest.fail)
    assert len(after.cards) == cards.MAX_CARDS + 1
    assert after.kept_out == {"GPU-kept": "hangs daily"}
    card = after.find("GPU-a")
    assert (card.incident_count, len(card.incidents)) == (50, cards.MAX_INCIDENTS)
    assert card.incidents[-1].at.endswith(":49Z")
    assert card.incidents[-1].suspects[-1] == "and 92 more"
    assert len(card.incidents[-1].suspects[0]) == 300


WRITER = """
import sys
from gpushard.store.cards import *
print(flush=True); sys.stdin.readline()
for n in range(15):
    incident = CardIncident(f"{n}", "hang", "unknown", [], sys.argv[1])
    record_run([CardOutcome("GPU-a", "ci", "gfx1100", None, [incident])], sys.exit)
    load_cards(sys.exit)
"""


def test_concurrent_runs_lose_nothing_and_never_see_half_a_file():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(n)], **pipes) for n in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
        writer.stdout.close()
    assert [writer.wait(120) for writer in writers] == [0] * 4
    assert load_cards(pytest.fail).find("GPU-a").incident_count == 60


def test_what_a_guilty_test_did_is_not_counted_and_pushes_out_nothing():
    def tell(blame, times):
        incidents = [CardIncident(f"{at:03}", "hang", blame, [], "/r") for at in times]
        record_run([CardOutcome("GPU-a", "ci", "gfx1100", None, incidents)], pytest.fail)
        card = load_cards(pytest.fail).find("GPU-a")
        return card.own_count, [int(incident.at) for incident in card.own_incidents]

    assert tell("unknown", range(3)) == (3, [0, 1, 2])
    assert tell("test", range(2, 40)) == (2, [0, 1])  # A resumed run has convicted a suspect.
    assert tell("unknown", range(40, 62)) == (24, list(range(42, 62)))
