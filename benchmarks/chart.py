"""Bar chart of `speed.py --json FILE`: each library's time as a multiple of ours."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import NullLocator

MARKERS = "osD^vP"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    workloads = json.loads(options.measurements.read_text())
    peers = list(dict.fromkeys(name for rows in workloads.values() for name in rows))
    peers.remove("anyboost")
    figure, panels = plt.subplots(1, 2, figsize=(9, 4), sharey=True, layout="constrained")
    for axes, stage in zip(panels, ("fit", "predict"), strict=True):
        for peer, marker in zip(peers, MARKERS, strict=False):
            points = [
                (rows[peer][stage] / rows["anyboost"][stage], place)
                for place, rows in enumerate(workloads.values())
                if peer in rows
            ]
            axes.scatter(*zip(*points, strict=True), marker=marker, label=peer, alpha=0.8, zorder=3)
        axes.axvline(1, color="black", label="anyboost")
        axes.set(xscale="log", xlabel=f"time to {stage}, as a multiple of anyboost's")
        ticks = [2**power for power in range(10) if 2**power <= axes.get_xlim()[1]]
        ticks = ticks[:: 1 + len(ticks) // 8]
        axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(workloads)), workloads)
    panels[0].invert_yaxis()
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
