import json
import signal

import pandas
import polars
import pytest

import falcon_net
from falcon_net import InputError, simulate


def test_a_run_gives_what_the_command_gives(falcon, tmp_path):
    files = {name: tmp_path / name for name in ["csv", "series", "reports"]}
    flags = [f"--{name}={path}" for name, path in files.items()]
    printed = falcon("sim", "run", "incast", "--cc=falcon", "--seed=7", "--json", *flags)
    run = simulate("incast", cc="falcon", seed=7, readings=True)
    assert run.results == json.loads(printed)
    for table, name in [(run.flows, "csv"), (run.series, "series"), (run.readings, "reports")]:
        expected = pandas.read_csv(files[name]).dropna(axis=1, how="all")
        assert len(expected) > 10
        found = table.to_pandas().dropna(axis=1, how="all")
        pandas.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-4)
    assert polars.DataFrame(run.flows)["size_bytes"].sum() == run.results["bytes"]["goodput"]

    (tmp_path / "run.json").write_bytes(printed)
    assert falcon_net.read_results(tmp_path / "run.json").series.equals(run.series)


def test_a_dict_a_file_and_settings_agree(pair, tmp_path):
    path = tmp_path / "pair.toml"
    path.write_text(
        "topology.dumbbell.hosts_per_side = 2\n"
        "flow = [{ from = 'h0..h1', to = 'h2', size = '9KB' }]"
    )
    flows = simulate(pair).flows
    assert flows.equals(simulate(path, settings={"flow.size": "500KB"}).flows)
    assert flows.column("from").to_pylist() in (["h0", "h1"], ["h1", "h0"])


def test_another_simulators_files_need_no_scenario(tmp_path):
    (tmp_path / "topology").write_text("3 1 2\n2\n0 2 100Gbps 1us 0\n1 2 100Gbps 1us 0\n")
    (tmp_path / "flows").write_text("1\n0 1 3 100 20000 2.0\n")
    run = simulate(topology=tmp_path / "topology", flows=tmp_path / "flows")
    assert run.flows.select(["from", "size_bytes"]).to_pylist() == [
        {"from": "0", "size_bytes": 20000}
    ]


def test_a_table_has_all_rows_of_several_batches():
    poisson = [{"load": 0.2, "sizes": "1KB", "until": "8ms"}]
    run = simulate({"topology.dumbbell.hosts_per_side": 2, "poisson": poisson}, cc="dctcp")
    assert len(run.flows["flow"].unique()) == run.results["flows"]["completed"] > 1 << 16


@pytest.mark.parametrize("call", [simulate, falcon_net.sweep])
def test_ctrl_c_ends_a_run_that_would_take_days(call, pair):
    shares = []

    def interrupt(done):
        shares.append(done)
        signal.raise_signal(signal.SIGINT)

    # A shell's background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pair["flow"][0]["size"] = "1000GB"
    with pytest.raises(KeyboardInterrupt):
        call(pair, progress=interrupt)
    assert len(shares) == 1
    assert 0 <= shares[0] < 1


def test_a_deadlock_is_not_passed_over():
    with pytest.warns(UserWarning, match="deadlocked"):
        assert simulate("deadlock").results["deadlock"]


@pytest.mark.parametrize(
    ("scenario", "arguments", "kind", "cause"),
    [
        ("incats", {}, InputError, "did you mean `incast`"),
        ("absent.toml", {}, InputError, "absent.toml"),
        (5, {}, TypeError, "scenario must be a name, a path or a dict"),
        ("incast", {"cc": "hpc"}, InputError, "cc='hpc'.*did you mean `hpcc`"),
        ("incast", {"cc": 3}, TypeError, "cc must be"),
        ("incast", {"cc": int}, TypeError, "subclass of Controller"),
        ("incast", {"seed": -1}, InputError, "seed=-1"),
        ("incast", {"seed": 2**70}, InputError, "seed"),
        ("incast", {"duration": 5}, InputError, "duration=5.*unit"),
        ("incast", {"settings": {"incast.size": None}}, InputError, "cannot hold None"),
        ("incast", {"settings": {"incast.size": float("nan")}}, InputError, "cannot hold nan"),
        ("incast", {"settings": {"transport.parameters.swift.x": 1}}, InputError, "swift"),
        ("incast", {"cc": "hpcc", "settings": {"transport.cc": "swift"}}, InputError, "only one"),
        (
            "incast",
            {"cc": "cubic", "settings": {"transport.own_rtt": True}},
            InputError,
            "no effect",
        ),
        ("incast", {"progress": "yes"}, TypeError, "progress must be"),
        (
            {"seed": 1, "topology": {"dumbell": {}}},
            {},
            InputError,
            "^topology.dumbell: .*`dumbbell`",
        ),
        ({1: 2}, {}, TypeError, "a key must be a string"),
    ],
)
def test_a_wrong_argument_is_named(scenario, arguments, kind, cause):
    with pytest.raises(kind, match=cause):
        simulate(scenario, **arguments)
