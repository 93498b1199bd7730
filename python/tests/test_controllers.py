import pytest

from falcon_net import Controller, InputError, simulate, sweep


class Paced(Controller):
    parameters = {"gbps": 10.0}  # noqa: RUF012

    def __init__(self, setting):
        super().__init__(setting)
        self.rate = setting.parameters["gbps"] * 1e9


def test_its_rate_and_its_parameters_hold(pair):
    vary = {"transport.cc": [Paced], "transport.parameters.Paced.gbps": [5, 20]}
    slow, fast = sweep(pair, vary, seeds=1).runs["goodput_bps"].to_pylist()
    assert 9e9 < slow < 10e9
    assert 34e9 < fast < 40e9


@pytest.mark.parametrize("signal", ["echo", "falcon", "switch"])
def test_it_gets_all_feedback_and_the_queue_that_its_window_makes(pair, signal):
    received, depths = [], []

    class Fixed(Controller):
        def __init__(self, setting):
            super().__init__(setting)
            self.window = setting.bdp / 2 + 50_000

        def on_feedback(self, feedback):
            received.append(feedback.received)

        def on_readings(self, readings):
            depths.append(max(hop.queue_bytes for hop in readings.hops))

    simulate(pair, cc=Fixed, signal=signal)
    assert sum(received) == 1_000_000
    assert 80_000 < max(depths) < 130_000


def test_an_exception_ends_the_run_and_no_result_is_kept(pair, tmp_path):
    class Broken(Controller):
        def on_feedback(self, feedback):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        simulate(pair, cc=Broken)
    with pytest.raises(ZeroDivisionError):
        sweep(pair, {"transport.cc": [Broken]}, out=tmp_path)
    assert list((tmp_path / "runs").iterdir()) == []


@pytest.mark.parametrize("window", [0, -1, float("nan"), "wide", None])
def test_a_window_that_is_none_is_refused(pair, window):
    class Wrong(Controller):
        def on_feedback(self, feedback):
            self.window = window

    with pytest.raises(InputError, match=r"Wrong\.window must be a number above 0"):
        simulate(pair, cc=Wrong)


def test_a_sweep_is_resumed_only_with_the_same_version(pair, tmp_path):
    def resume(version):
        kind = type("Own", (Controller,), {"version": version})
        sweep(pair, {"transport.cc": [kind]}, seeds=1, out=tmp_path)

    resume(1)
    resume(1)
    with pytest.raises(InputError, match="has changed"):
        resume(2)
    with pytest.raises(InputError, match="Own has no `version`"):
        resume(None)


def test_a_class_cannot_take_a_built_in_name(pair):
    with pytest.raises(InputError, match="two controllers are named HPCC"):
        simulate(pair, cc=type("HPCC", (Controller,), {}))
