"""Print each math function's worst error on the selected device, in ULP."""

import argparse
import json
from pathlib import Path

import numpy as np

import crossqueue as xq
from crossqueue.testing._accuracy import FAMILIES, measure

BATCH = 100_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="a selector, such as cuda:0")
    parser.add_argument("--samples", type=int, default=300_000, help="for each function and type")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if options.samples < 1:
        parser.error(f"--samples must be positive, not {options.samples}")

    queue = xq.Queue(options.device)
    types = [np.float32, np.float64] if queue.device.has("fp64") else [np.float32]
    found = {}
    for family in FAMILIES:
        for dtype in types:
            for done in range(0, options.samples, BATCH):
                count = min(BATCH, options.samples - done)
                for row in measure(queue, family, dtype, count, seed=done):
                    found.setdefault(row.name, {}).setdefault(dtype.__name__, []).append(row)
    worst = {
        name: {kind: max(rows, key=lambda row: row.ulps) for kind, rows in by_type.items()}
        for name, by_type in found.items()
    }

    print(f"{queue.device.name}, {options.samples:,} samples\n")
    print("| function |", " | ".join(f"{dtype.__name__} | at" for dtype in types), "|")
    print("|---" * (1 + 2 * len(types)) + "|")
    for name, by_type in worst.items():
        cells = [
            f"{row.ulps:.2f} | {', '.join(map(repr, row.arguments))}" for row in by_type.values()
        ]
        print(f"| {name} |", " | ".join(cells), "|")
    if options.json:
        errors = {
            name: {kind: row._asdict() for kind, row in by_type.items()}
            for name, by_type in worst.items()
        }
        report = {"device": queue.device.name, "samples": options.samples, "errors": errors}
        options.json.write_text(json.dumps(report, indent=1))
    return any(row.ulps > 4 for by_type in worst.values() for row in by_type.values())


if __name__ == "__main__":
    raise SystemExit(main())
