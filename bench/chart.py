"""Draw the race's results as the README's chart, and print them as the table for the docs.

chart.py RACE.json CHART.svg
"""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from race import OURS, PEERS
from workloads import WORKLOADS

LABELS = {
    "supple": "supple.compile",
    "supple-onnx": "From ONNX",
    "supple-backend": "torch.compile backend",
    "inductor": "Inductor",
    "inductor-tuned": "Inductor, autotuned",
    "ort": "ONNX Runtime",
    "openvino": "OpenVINO",
}
COLOURS = ("#1f5fd0", "#62b4d9", "#b9bfca")
LABEL_BACKING = {"color": "white", "linewidth": 0, "pad": 0}  # Hides the line behind a number.
Results = dict[str, dict[str, Any]]  # By engine.


def best_peer(results: Results) -> str:
    timed = [peer for peer in PEERS if "us" in results.get(peer, {})]
    return min(timed, key=lambda peer: results[peer]["us"])


def speedups(results: Results) -> list[float]:
    return [results[best_peer(results)]["us"] / results[engine]["us"] for engine in OURS]


def draw(race: dict[str, Results], path: str) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "supple", "font.size": 9})
    figure = Figure((9, 3.2), layout="constrained")
    axes = figure.subplots()
    for i, (engine, colour) in enumerate(zip(OURS, COLOURS, strict=True)):
        places = [place + 0.28 * (i - 1) for place in range(len(race))]
        heights = [speedups(results)[i] for results in race.values()]
        bars = axes.bar(places, heights, 0.27, color=colour, label=LABELS[engine])
        axes.bar_label(bars, fmt="%.1f", fontsize=7, padding=1, bbox=LABEL_BACKING)
    axes.axhline(1, color="black", linewidth=0.8, label="The fastest peer")
    axes.set_xticks(range(len(race)), list(race), rotation=25, ha="right")
    axes.set_ylabel("Speed-up (higher is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def print_table(race: dict[str, Results]) -> None:
    def row(cells: list[str]) -> None:
        print(f"| {' | '.join(cells)} |")

    row(["Group", "Workload", "Best peer", "Its time, µs", *(LABELS[engine] for engine in OURS)])
    print("|---|---|---|" + "---:|" * (1 + len(OURS)))
    for group in dict.fromkeys(WORKLOADS[name].group for name in race):
        members = {name: race[name] for name in race if WORKLOADS[name].group == group}
        for name, results in members.items():
            peer = best_peer(results)
            ratios = [f"{ratio:.2f}" for ratio in speedups(results)]
            row([group, name, LABELS.get(peer, peer), f"{results[peer]['us']:,.0f}", *ratios])
        columns = zip(*map(speedups, members.values()), strict=True)
        means = [f"**{statistics.geometric_mean(column):.2f}**" for column in columns]
        row([group, "**Geometric mean**", "", "", *means])


def main() -> None:
    source, chart = sys.argv[1:]
    race = json.loads(Path(source).read_text())
    draw(race, chart)
    print_table(race)


if __name__ == "__main__":
    main()
