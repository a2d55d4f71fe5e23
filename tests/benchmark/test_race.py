import pytest

from evaluate.benchmark.race import TURNS, Race, Runner, run_race

pytestmark = pytest.mark.slow


def race(turns, **outputs):
    def entrant(output):
        return lambda: Runner(lambda turn: turns.append(turn) or output)

    return Race("Adding", {name: entrant(each) for name, each in outputs.items()}, "float32", 1)


@pytest.mark.parametrize("wrong", [1.01, float("nan")])
def test_nothing_is_timed_unless_the_outputs_agree(wrong):
    turns = []
    with pytest.raises(SystemExit, match="Adding: b differs from a"):
        run_race(race(turns, a=1.0, b=wrong))
    assert turns == [0, 0]


def test_entrants_take_the_same_turns():
    turns = []
    result = run_race(race(turns, a=1.0, b=1.001))
    assert turns[2:] == sorted([*range(TURNS + 1)] * 2)
    assert result["entrants"]["b"]["relative_gap"] == pytest.approx(0.001)
