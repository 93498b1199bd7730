"""From a sweep to a paper's figure: how the tail of short flows grows with load.

Usage: python figure.py [FIGURE.pdf]
"""

import sys

from matplotlib.figure import Figure

import falcon_net

SCENARIO = {
    "topology": {"leaf_spine": {"leaves": 4, "spines": 4, "hosts_per_leaf": 4}},
    "poisson": [
        {
            "load": 0.5,
            "sizes": [["1KB", 0], ["10KB", 60], ["100KB", 90], ["1MB", 100]],
            "until": "2ms",
        }
    ],
}
SCHEMES = {"hpcc": ("HPCC", "o"), "dcqcn": ("DCQCN", "s"), "falcon": ("Falcon", "^")}
SEEDS = 10
TICKS = [1, 2, 5, 10, 20, 50]
METRIC = "slowdown_p99_up_to_10kB"


def main(path: str = "slowdown.pdf") -> None:
    sweep = falcon_net.sweep(
        SCENARIO,
        {"transport.cc": list(SCHEMES), "poisson.load": [0.2, 0.4, 0.6]},
        seeds=SEEDS,
        progress=sys.stderr.isatty(),
    )
    rows = [row for row in sweep.summary.to_pylist() if row["metric"] == METRIC]

    figure = Figure(figsize=(3.3, 2.2), layout="constrained")
    axes = figure.subplots()
    for scheme, (label, marker) in SCHEMES.items():
        points = [
            (100 * row["poisson.load"], row["mean"], row["ci95"])
            for row in rows
            if row["transport.cc"] == scheme
        ]
        loads, means, errors = zip(*points, strict=True)
        axes.errorbar(loads, means, errors, label=label, marker=marker, markersize=4, capsize=2)
    axes.set(xlabel="Offered load (%)", ylabel="p99 slowdown, ≤ 10 kB", xticks=loads, yscale="log")
    axes.set_yticks(TICKS, map(str, TICKS))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    figure.savefig(path, dpi=300)
    print(f"Wrote {path}: means of {SEEDS} seeds, with 95% intervals.")


if __name__ == "__main__":
    main(*sys.argv[1:])
