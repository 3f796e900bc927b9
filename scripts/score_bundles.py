"""Scores a shipped model on the test patients in each of its model card's conditions, as a Markdown table.

python -m scripts.score_bundles ct|mri DATA_DIR OUT_DIR
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import uqrecon

CONDITIONS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "ct": [
        *(("chest_ct", {"model": model, "probes": True}) for model in ("eudiff", "audiff", "hyperdm")),
        ("chest_ct", {"photons": 1e5}),
        ("chest_ct", {"photons": 1e4}),
        ("chest_ct", {"views": 21}),
        ("chest_ct", {"views": 91}),
        ("chest_ct", {"views": 120}),
        ("chest_ct", {"geometry": "fan"}),
        ("chest_ct", {"geometry": "fan", "views": 64, "photons": 3e4}),
        ("chest_ct_512", {}),
    ],
    "mri": [
        *(("brain_t1", {"model": model}) for model in ("eudiff", "audiff", "hyperdm")),
        *(("brain_t1", {"acceleration": acceleration}) for acceleration in (2, 6, 8)),
        *(("brain_t1", {"acceleration": acceleration, "coils": 8}) for acceleration in (4, 8)),
        ("brain_t1", {"acceleration": 3, "coils": 4}),
    ],
}
SCORES = {"psnr": ".2f", "ssim": ".4f", "coverage": ".1%", "width": ".3g"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modality", choices=CONDITIONS)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    options = parser.parse_args()
    scores = SCORES | {"fbp_psnr" if options.modality == "ct" else "zero_filled_psnr": ".2f"}
    print("| Condition | Patients |", " | ".join(scores), "|\n" + "|---" * (2 + len(scores)) + "|")
    for dataset, settings in CONDITIONS[options.modality]:
        name = ", ".join([dataset, *(f"{key} {value}" for key, value in settings.items() if key != "probes")])
        folder, sources = options.out_dir / name, defaultdict(list)
        common: dict[str, Any] = {"dataset_dir": options.data_dir / dataset, "slice_stride": 4, "probes": False}
        uqrecon.evaluate(output_dir=folder, **common | settings)
        for row in csv.DictReader((folder / "scorecard.csv").read_text().splitlines()):
            sources[row["patient"].split("_")[0] if options.modality == "mri" else ""].append(row)
        for source, rows in sources.items():
            cells = (format(fmean(float(row.get(key, "nan")) for row in rows), form) for key, form in scores.items())
            print(f"| {name} | {len(rows)} {source} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
