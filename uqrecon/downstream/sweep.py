"""Both objectives at each λ, from one HyperDM checkpoint."""

from pathlib import Path
from typing import Any

from uqrecon.data.tables import write_table
from uqrecon.downstream.plan import Plan, Variant, read_scorecard
from uqrecon.files import write_bytes
from uqrecon.outputs.study_page import sweep_chart
from uqrecon.pipeline.folder import claim

SWEEP_FILES = ("split.json", "sweep.csv", "sweep.png")
COLUMNS = ("au", "eu", "psnr", "ssim", "coverage", "raw_coverage", "noise_variance")


def uncertainty_row(variant: Variant, folder: Path) -> dict[str, Any]:
    card = read_scorecard(folder)
    scores = card["scores"]
    row = {"model": variant.model, "lambda": variant.weight, "denoiser": card["model"]["denoiser"]}
    row |= {name: scores.get(name, {}).get("mean") for name in COLUMNS}
    return row | {"psnr_low": scores["psnr"]["low"], "psnr_high": scores["psnr"]["high"]}


def write_sweep(plan: Plan, folders: dict[Variant, Path]) -> list[dict[str, Any]]:
    rows = [
        uncertainty_row(variant, folders[variant])
        for variant in sorted(folders, key=lambda v: (v.weight is not None, v.model, v.weight))
    ]
    write_table(plan.output / "sweep.csv", rows)
    write_bytes(plan.output / "sweep.png", sweep_chart(rows))
    return rows


def run_sweep(plan: Plan) -> Path:
    with claim(plan.output, plan.identity(), SWEEP_FILES):
        plan.write_split()
        write_sweep(plan, {variant: plan.train(variant) for variant in [Variant("hyperdm"), *plan.swept]})
        plan.cache.clear()
    return plan.output / "sweep.csv"
