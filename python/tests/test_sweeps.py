import pickle

import numpy
import pytest

from falcon_net import InputError, Sweep, simulate, sweep


def test_each_row_is_the_run_of_its_settings(pair):
    vary = {
        "transport.cc": ["hpcc", "dctcp"],
        "topology.dumbbell.hosts_per_side": numpy.arange(2, 4),
    }
    done = sweep(pair, vary, seeds=2)
    assert len(done.runs) == 8
    for index, row in enumerate(done.runs.to_pylist()):
        run = simulate(pair, seed=row["seed"], settings={key: row[key] for key in vary})
        assert done.results(index).results == run.results
        assert row["peak_queue_bytes"] == run.results["peak_queue_bytes"]
    assert pickle.loads(pickle.dumps(done)).results(7).results == run.results


def test_a_dict_resumes_in_any_order(pair, tmp_path):
    first = sweep(pair, seeds=1, out=tmp_path)
    pair["flow"] = [dict(reversed(pair["flow"][0].items()))]
    assert sweep(dict(reversed(pair.items())), seeds=1, out=tmp_path).runs.equals(first.runs)


def test_the_command_and_python_share_a_sweep(falcon, tmp_path):
    falcon(
        "sim", "sweep", "incast", f"--out={tmp_path}", "--vary=incast.size=9KB,20KB", "--seeds=1"
    )
    stored = {path: path.stat().st_mtime_ns for path in (tmp_path / "runs").iterdir()}
    assert len(Sweep(tmp_path).runs) == len(stored) == 8
    assert len(sweep("incast", {"incast.size": ["9KB", "20KB"]}, seeds=2, out=tmp_path).runs) == 16
    assert all(path.stat().st_mtime_ns == time for path, time in stored.items())
    with pytest.raises(InputError, match="another sweep"):
        sweep("incast", {"incast.size": ["10KB"]}, out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "kind", "cause"),
    [
        ({"vary": {"transport.cc": "hpcc"}}, TypeError, "list of values"),
        ({"vary": {"transport.cc": []}}, InputError, "no values"),
        ({"vary": {"transprot.cc": ["hpcc"]}}, InputError, "did you mean `transport`"),
        ({"out": ""}, InputError, "out is empty"),
        ({"seeds": 0}, InputError, "seeds must be 1 to"),
        ({"jobs": 1.5}, TypeError, "jobs must be a whole number"),
    ],
)
def test_a_wrong_argument_is_named(arguments, kind, cause):
    with pytest.raises(kind, match=cause):
        sweep("incast", **arguments)
