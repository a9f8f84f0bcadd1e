"""Draws the kept results beside their peers, as docs/benchmarks.svg."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from bench.report import RESULTS

OURS, PEER = "#2563eb", "#9ca3af"


def panels() -> list[tuple[str, dict[str, float]]]:
    service = json.loads((RESULTS / "service.json").read_text())
    capture = json.loads((RESULTS / "capture.json").read_text())

    def of_service(work: str, figure: str) -> dict[str, float]:
        return {name: figures[figure] for name, figures in service[work]["1x"].items()}

    inserts = next(iter(capture["throughput"].values()))["1x"]
    return [
        ("Context from SQL, p50 ms (less is better)", of_service("context from SQL", "p50_ms")),
        ("Contexts over HTTP a second", of_service("context over HTTP, 16 client(s)", "per_s")),
        ("Context and action a second", of_service("context and action over HTTP, 16 client(s)", "per_s")),
        (
            "Inserted rows captured a second",
            {name: figures["rows_per_s"] for name, figures in inserts.items()},
        ),
    ]


def draw() -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(2, 2).flat, panels(), strict=True):
        colours = [OURS if name == "onemoment" else PEER for name in values]
        axes.bar_label(axes.barh(list(values), list(values.values()), color=colours), fmt="{:,g}", padding=3)
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.set_xticks([])
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(
        Path(__file__).parent.parent / "docs" / "benchmarks.svg", metadata={"Date": None, "Creator": None}
    )
