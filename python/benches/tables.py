"""What it costs to get a million flows into a DataFrame, beside reading them as CSV."""

import importlib
import io
import time
from collections.abc import Callable

import pyarrow.csv

import falcon_net

SCENARIO = {
    "topology.leaf_spine": {"leaves": 2, "spines": 2, "hosts_per_leaf": 8},
    "transport.cc": "dctcp",
    "poisson": [{"load": 0.2, "sizes": "1KB", "until": "26ms"}],
}


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    pandas, polars = map(importlib.import_module, ["pandas", "polars"])
    progress: list[float] = []
    run = falcon_net.simulate(SCENARIO, progress=lambda _: progress.append(time.perf_counter()))
    handover = time.perf_counter() - progress[-1]
    text = io.BytesIO()
    pyarrow.csv.write_csv(run.flows, text)
    baseline = seconds(lambda: pandas.read_csv(io.BytesIO(text.getvalue())))
    print(f"{len(run.flows)} flows; pandas reads them as CSV in {baseline * 1000:.0f} ms")
    for name, taken in [
        ("from the run's end to its table", handover),
        ("from there to pandas", seconds(run.flows.to_pandas)),
        ("from there to polars", seconds(lambda: polars.DataFrame(run.flows))),
    ]:
        print(f"{name}: {taken * 1000:.0f} ms, {taken / baseline:.2f} of that")


if __name__ == "__main__":
    main()
