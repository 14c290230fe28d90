import pytest

from mcpd.core.lifecycle import YOUNG, Action, Lifecycle, State


@pytest.fixture
def life():
    life = Lifecycle(start_timeout=60, restart=True)
    assert life.demand(0) is Action.SPAWN
    return life


def die(life, now, **how):
    assert life.crashed(now, "died", **how) is Action.TERMINATE
    return life.ended(now)


def test_backoff_doubles_up_to_a_cap_and_ends_in_failed(life):
    now, waits = 0, []
    while die(life, now) is None and life.state is State.BACKOFF:
        waits.append(round(life.due - now, 3))
        assert life.demand(now) is life.tick(now) is None
        now = life.due
        assert life.tick(now) is Action.SPAWN
    assert waits == [0.1, 0.2, 0.4, 0.8, 1.6, 2]
    assert (life.state, life.reason, life.restarts) == (
        State.FAILED,
        "keeps failing soon after it starts: died",
        6,
    )
    assert life.demand(now) is Action.SPAWN
    die(life, now)
    assert life.state is State.FAILED


@pytest.mark.parametrize(("age", "served"), [(YOUNG + 1, False), (0, True)])
def test_a_server_that_lived_or_worked_is_restarted_without_end(life, age, served):
    for _ in range(20):
        life.ready()
        die(life, life.started_at + age, served=served)
        assert life.tick(life.due) is Action.SPAWN


def test_a_start_that_hangs_fails(life):
    assert life.tick(59) is None
    assert life.tick(60) is Action.TERMINATE
    life.ended(60)
    assert life.state is State.FAILED and "start_timeout" in life.reason


def test_a_stop_cancels_a_restart_and_a_start_cancels_a_stop(life):
    life.crashed(0, "died")
    assert life.stop() is life.ended(0) is life.tick(99) is None
    assert life.start(0) is Action.SPAWN
    assert life.stop() is Action.TERMINATE
    assert life.start(0) is None
    assert life.ended(0) is Action.SPAWN


def test_a_remote_server_with_clients_is_tried_for_as_long_as_its_outage_lasts(life):
    life.is_remote, now = True, 0
    while die(life, now) is None and life.state is State.BACKOFF:
        life.tick(now := life.due)
    assert (life.state, life.reason) == (State.FAILED, "died")
    waits = []
    for _ in range(6):
        waits.append(round(life.due - now))
        assert life.tick(life.due, has_clients=False) is None
        now = life.due
        assert life.tick(now, has_clients=True) is Action.SPAWN
        die(life, now)
    assert waits == [2, 4, 8, 16, 30, 30]
    assert life.demand(now) is Action.SPAWN
    die(life, now, hopeless=True)
    assert life.tick(now + 1000, has_clients=True) is None
