"""Who may go in a line of waiting holds, and who gives way when nobody can."""

from reins.domain.budgets import deadlocks, lines
from reins.domain.budgets.deadlocks import Crowd, Way
from reins.domain.budgets.lines import Line, Place, Room


def place(turn, amount, own=0, *, has_spent=False, waits_for="a", stands=True):
    return Place(turn, f"run {turn}", 1, 1, amount, own, has_spent, waits_for, amount * stands)


def way_out(**budgets):
    """Each budget is 100, and has in flight what is given beside its places."""
    crowds = {
        name: Crowd(name, Room(100 - in_flight, 100), places)
        for name, (in_flight, places) in budgets.items()
    }
    found = deadlocks.way_out("a", crowds.get)
    return found and (found.way, [each.asked_at for each in found.places])


def test_all_at_the_front_who_fit_together_are_called():
    line = Line([place(1, 20), place(2, 30), place(3, 20), place(4, 1)])
    assert [each.asked_at for each in line.called("a", Room(60, 100))] == [1, 2]


def test_a_newcomer_has_only_what_those_ahead_leave():
    line, room = Line([place(1, 20), place(3, 90)]), Room(50, 100)
    assert [line.admits(amount, room, 2, "") for amount in (30, 31)] == [True, False]
    assert not line.admits(1, room, lines.BACK, "")


def test_one_that_can_never_fit_blocks_nobody():
    assert Line([place(1, 70, own=11)]).admits(10, Room(10, 80), lines.BACK, "")


def test_a_line_is_read_no_further_than_its_room_lasts():
    stored = iter([place(turn, 60) for turn in range(1000)])
    assert len(list(Line(stored).called("a", Room(100, 100)))) == 1
    assert len(list(stored)) == 998


def test_a_holder_that_does_not_wait_is_no_deadlock():
    assert way_out(a=(52, [place(1, 90, own=1), place(2, 90, own=1)])) is None


def test_only_as_many_of_the_latest_step_back_as_the_first_needs():
    places = [place(turn, 85, own=5) for turn in range(1, 6)]
    assert way_out(a=(25, places)) == (Way.STEP_BACK, [5, 4])


def test_one_that_has_spent_goes_out_of_turn_before_anyone_is_refused():
    places = [place(1, 90), place(2, 5), place(3, 10, own=40, has_spent=True)]
    assert way_out(a=(40, places)) == (Way.OUT_OF_TURN, [3])


def test_of_those_that_have_spent_the_latest_is_refused():
    places = [place(turn, 30, own=40, has_spent=True) for turn in (1, 2)]
    assert way_out(a=(80, places)) == (Way.REFUSAL, [2])


def test_a_wait_for_another_budget_is_a_deadlock_only_if_that_cannot_move_either():
    first, second = (
        place(1, 30, 40, has_spent=True),
        place(2, 30, 40, has_spent=True, waits_for="b"),
    )
    a, on_b = (80, [first, second._replace(kept_free=0)]), [first._replace(kept_free=0), second]
    assert way_out(a=a, b=(81, on_b)) is None
    assert way_out(a=a, b=(80, on_b)) == (Way.REFUSAL, [2])
