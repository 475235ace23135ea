"""How long a trial lasts, what convicts, and what a trial shows about a card."""

import pytest

from gpushard.model import commands, decisions
from gpushard.model.events import ProbeOutcome
from tests.core.desk import ABORT, NO_DEVICE, NO_MEMORY, Desk, convicted, suspects


def play(desk, step, *, until=lambda: False):
    """Calls `step` with the newest attempt's test, for as long as there is any."""
    for _ in range(200):
        desk.wait(0.6)
        if desk.stopped or until() or not desk.running:
            return
        step([*desk.running][-1])
    raise AssertionError("the run does not end")


def cleared(desk):
    return [clearing.test for clearing in desk.of(decisions.Cleared)]


class TestRepeats:
    def test_a_test_that_an_earlier_start_cleared_runs_once(self):
        desk = Desk(1, faults={0: 1}, cleared=[0])
        desk.passes()
        assert desk.runs(0) == 1

    def test_a_culprit_does_not_explain_the_faults_of_an_earlier_start(self):
        desk = Desk(2, jobs=2, faults={0: 1, 1: 1}, cleared=[0, 1])
        desk.opens(1)
        desk.hangs(0)
        desk.hangs(0)
        assert convicted(desk) == [0]
        desk.passes()
        assert desk.runs(1) == 1 + 5

    def test_an_unresolved_suspect_needs_no_repeat(self):
        desk = Desk(1, faults={0: 1}, voids=[(0, decisions.VoidReason.VICTIM)] * 40)
        desk.ends(0, "PASS", status=1, line=NO_DEVICE)
        desk.wait(1)
        assert (desk.runs(0), desk.finals[0].overruling.code) == (1, "UNRESOLVED")

    def test_a_repeat_that_times_out_fails_a_suspect_that_had_passed(self):
        desk = Desk(1, faults={0: 1})
        desk.ends(0)
        desk.wait(102 + 10)
        assert desk.finals[0].attempt == desk.of(commands.EndAttempt)[0].attempt
        assert desk.stopped.exit_code == 1

    def test_a_repeat_that_times_out_leaves_a_pass_that_has_been_reported(self):
        desk = Desk(1, passed=[0], faults={0: 1})
        desk.wait(112)
        assert (desk.runs(0), desk.finals, desk.stopped.exit_code) == (1, {}, 0)

    def test_no_control_joins_a_suspect_that_may_just_have_reset_the_card(self):
        desk = Desk(2, passed=[1], faults={0: 1})
        desk.aborts(0)
        assert not desk.running
        desk.wait(0.6)
        assert [*desk.running] == [1]

    def test_a_tool_gets_no_trial_of_a_test_that_a_reset_aborted(self):
        desk = Desk(1, gpus=2, recovers=False)
        desk.opens(0)
        desk.resets(0, 1)
        desk.aborts(0)
        desk.wait(5)
        assert desk.runs(0) == 1


class TestCompany:
    def test_a_suspect_of_a_minute_still_gets_a_run_beside_a_partner(self):
        desk = Desk(2, jobs=2)
        desk.ends(1)
        desk.hangs(0)
        desk.ends(1)
        desk.wait(59)
        desk.opens(0)
        desk.wait(2)
        desk.ends(0)
        desk.passes(until=lambda: 0 in desk.running)
        assert {*desk.running} == {0, 1} and not cleared(desk)

    @pytest.mark.parametrize(("neighbours", "runs"), [(0, 6), (1, 5)])
    def test_any_neighbour_is_company_for_one_never_seen_on_the_gpu(self, neighbours, runs):
        desk = Desk(2 + neighbours, jobs=2, faults={0: 1}, passed=[1])
        play(desk, lambda _: desk.ends(0, on_gpu=False), until=lambda: cleared(desk))
        assert desk.runs(0) == runs

    def test_with_one_job_a_suspect_waits_for_no_company(self):
        desk = Desk(2)
        desk.ends(0)
        desk.hangs(1)
        desk.passes()
        assert desk.runs(1) == 1 + 5

    def test_nor_does_one_that_needs_the_whole_cards_memory(self):
        desk = Desk(2, jobs=2)
        desk.ends(0, "FAIL", line=NO_MEMORY)
        desk.passes(but=[0])
        desk.hangs(0)
        desk.passes()
        assert (desk.runs(0), desk.stopped.exit_code) == (2 + 5, 0)

    def test_a_suspect_is_not_its_own_partner(self):
        desk = Desk(1, jobs=2)
        desk.hangs(0)
        desk.passes()
        assert desk.runs(0) == 1 + 5


def hang_in_company(desk, culprit):
    """Returns the partners beside which it hung."""
    partners = []

    def step(test):
        desk.opens(*desk.running)
        if culprit in desk.running and len(desk.running) > 1:
            partners.extend({*desk.running} - {culprit})
            desk.hangs(culprit)
        else:
            desk.ends(test)

    play(desk, step)
    return partners


class TestGuilt:
    def test_a_pass_earns_no_fourth_fault_where_there_are_two_cards(self):
        desk = Desk(3, gpus=2, passed=[1, 2])
        desk.hangs(0)
        desk.ends(0)
        for _ in range(2):
            desk.passes(but=[0])
            desk.hangs(0)
        assert convicted(desk) == [0]

    def test_a_resumed_verdict_does_not_claim_that_there_was_only_one_card(self):
        desk = Desk(1, gpus=2, faults={0: 2})
        desk.hangs(0)
        assert "No second GPU" not in desk.finals[0].overruling.reason

    def test_it_takes_three_different_partners_from_the_third_fault_on(self):
        desk = Desk(7, jobs=2, passed=range(1, 7), max_incidents=10)
        desk.hangs(0)
        partners = hang_in_company(desk, 0)
        assert (len(partners), len({*partners[1:]}), convicted(desk)) == (4, 3, [0])

    @pytest.mark.parametrize(("status", "guilty"), [(ABORT, [0]), (1, [])])
    def test_a_partner_counts_only_if_the_suspect_did_not_end_by_itself(self, status, guilty):
        desk = Desk(5, jobs=2, faults={0: 2}, passed=range(1, 5), max_incidents=10)
        faults = []

        def step(test):
            desk.opens(*desk.running)
            if next(iter(desk.running)) == 0 and test != 0 and len(faults) < 3:
                faults.append(test)
                desk.ends(0, "XFAIL", status=status)
                desk.hangs(test)
            else:
                desk.ends(next(iter(desk.running)))

        play(desk, step)
        assert (len({*faults}), convicted(desk)) == (3, guilty)

    def test_a_partner_is_not_convicted_by_the_suspects_that_it_joined(self):
        desk = Desk(4, jobs=2, faults=dict.fromkeys(range(4), 2), passed=[3], cleared=[3])
        joined = set()

        def step(test):
            desk.opens(*desk.running)
            first = next(iter(desk.running))
            if test == 3 and first not in {3, *joined}:
                joined.add(first)
                desk.hangs(first)
            else:
                desk.ends(first, "PASS" if first == 3 else "XFAIL")

        play(desk, step)
        assert (joined, convicted(desk)) == ({0, 1, 2}, [])

    def test_the_only_partner_serves_again_until_the_incidents_run_out(self):
        desk = Desk(2, jobs=2, faults={0: 2}, passed=[1], max_incidents=2)
        assert hang_in_company(desk, 0) == [1] * 3
        assert desk.stopped.reason is decisions.StopReason.MAX_INCIDENTS


class TestDoubtedControls:
    @staticmethod
    def fail_a_control(desk):
        desk.ends(0, "FAIL")
        desk.wait(0.6)
        (control,) = desk.running
        card = desk.gpu_of(control)
        desk.ends(control, "FAIL")
        return control, card

    def test_a_failed_control_runs_five_times_on_a_neighbour_and_needs_no_company(self):
        desk = Desk(3, gpus=2, jobs=2, passed=[1, 2])
        control, card = self.fail_a_control(desk)
        desk.passes()
        elsewhere = [s.test for s in desk.of(commands.StartAttempt) if s.gpu.gpu != card]
        assert elsewhere.count(control) == 5

    def test_on_the_only_card_it_gets_no_trial(self):
        desk = Desk(3, passed=[1, 2])
        control, _ = self.fail_a_control(desk)
        desk.passes()
        assert desk.runs(control) == 1

    def test_but_its_trial_for_a_fault_of_an_earlier_start_goes_on(self):
        desk = Desk(2, jobs=2, faults={1: 1}, passed=[1], plan={"slots_on_demand": True})
        desk.hangs(0)
        desk.ends(1)
        desk.ends(1, "FAIL")
        desk.wait(1)
        assert not cleared(desk)

    @pytest.mark.parametrize(("line", "health"), [(None, "quarantined"), (NO_MEMORY, "in service")])
    def test_only_plain_passes_on_the_neighbour_count_against_the_card(self, line, health):
        desk = Desk(4, gpus=2, passed=[1, 2, 3])
        _, card = self.fail_a_control(desk)

        def step(test):
            if test not in (1, 2):
                desk.ends(test)
            elif desk.gpu_of(test) == card:
                desk.ends(test, "FAIL")
            else:
                desk.ends(test, "FAIL" if line else "PASS", line=line)

        play(desk, step)
        assert desk.health(card) == health


class TestCardsThatKeepFaulting:
    @staticmethod
    def hang_on_card_0(desk):
        """Waits for the end of all trials, and returns the new suspect."""

        def is_calm():
            return desk.health(0) == "in service" and cleared(desk) == suspects(desk)

        play(desk, lambda _: desk.ends(next(iter(desk.running))), until=is_calm)
        (test,) = desk.on(0)
        desk.hangs(test)
        return test

    @pytest.mark.parametrize(("code", "is_quarantined"), [("PASS", True), ("FAIL", False)])
    def test_one_pass_elsewhere_does_not_quarantine_the_card(self, code, is_quarantined):
        desk = Desk(50, gpus=2, passed=[48, 49])
        *_, last = [self.hang_on_card_0(desk) for _ in range(3)]
        desk.passes(until=lambda: last in desk.running)
        desk.ends(last)
        desk.ends(last, code)
        desk.passes(until=lambda: last in cleared(desk) or desk.on(0))
        assert (desk.health(0) == "quarantined") is is_quarantined

    def test_suspects_that_passed_only_on_the_same_card_show_no_difference(self):
        desk = Desk(50, gpus=2, passed=[48, 49])
        desk.probes[1] = ProbeOutcome.UNHEALTHY
        for _ in range(2):
            self.hang_on_card_0(desk)
        desk.passes(until=lambda: len(cleared(desk)) == 2)
        desk.probes[1] = ProbeOutcome.HEALTHY
        self.hang_on_card_0(desk)
        desk.passes()
        assert (desk.health(0), desk.health(1)) == ("in service", "in service")


@pytest.mark.parametrize(("recovers", "runs"), [(True, 1 + 5), (False, 1)])
def test_a_pool_that_stops_answering_gives_its_tests_a_trial_and_no_fault(recovers, runs):
    desk = Desk(1, slow=commands.EndAttempt, recovers=recovers)
    desk.wait(120)
    desk.passes()
    assert (desk.runs(0), suspects(desk)) == (runs, [])
    assert 0 in desk.finals
