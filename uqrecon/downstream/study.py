"""The paper's whole study on one data set."""

import logging
import shutil
from pathlib import Path
from typing import Any

from uqrecon.data.tables import read_table, write_table
from uqrecon.downstream.bootstrap import paired_difference
from uqrecon.downstream.claims import SWEPT, Study, TaskResults
from uqrecon.downstream.estimate import data_table, estimate, task_seconds
from uqrecon.downstream.middles import draw_case, edge_shares
from uqrecon.downstream.plan import LAMBDAS, Plan, Variant, read_scorecard
from uqrecon.downstream.sweep import SWEEP_FILES, write_sweep
from uqrecon.errors import InputError
from uqrecon.files import write_bytes
from uqrecon.outputs.study_page import write_study
from uqrecon.pipeline.configs import load_config, run_config
from uqrecon.pipeline.folder import claim
from uqrecon.settings import config_settings

log = logging.getLogger(__name__)
STUDY_FILES = ("data.csv", "uncertainty.csv", "downstream.csv", "case.png", "report.html")
APPLY = {"segmentation": "segment", "classification": "classify"}
type Table = list[dict[str, Any]]


def choose_task(plan: Plan, asked: str) -> str | None:
    """The task that both training and test cases have labels for. With both kinds, CT segments and MRI classifies."""
    splits = plan.dataset.split("training"), plan.dataset.split("test")
    possible = {
        "segmentation": all(any(case.label or case.spheres for case in cases) for cases in splits),
        "classification": all(any(case.classes or case.slice_classes for case in cases) for cases in splits),
    }
    if asked in possible and not possible[asked]:
        raise InputError(f"the training and test cases lack labels for {asked}")
    order = list(possible) if plan.modality.has_lungs else list(possible)[::-1]
    return next((task for task in order if possible[task] and asked in ("auto", task)), None)


def run_tasks(plan: Plan, task: str, exports: dict[Variant, Path], overrides: dict[str, Any]) -> TaskResults:
    base = exports[Variant("hyperdm")]
    common = {"seed": plan.shared["seed"], "device": plan.shared["device"]} | overrides

    def run(config: str, folder: str, **settings: Any) -> Any:
        known = load_config(config)
        log.info("\n== %s", folder)
        passed = {key: value for key, value in common.items() if key in known or config.startswith("train")}
        return run_config(config, **passed | settings, output_dir=plan.output / folder)

    results = {("originals", 1): run(f"train_{task}", "task_1_originals", dataset_dir=base, setting=1, source="truth")}
    images = {plan.modality.direct_name: (base, "direct")} | {
        v.name: (folder, "recon") for v, folder in exports.items()
    }
    for name, (folder, source) in images.items():
        given = {"dataset_dir": folder, "source": source}
        results[name, 1] = run(
            APPLY[task], f"task_1_{name}", checkpoint=plan.output / "task_1_originals" / "model.pt", **given
        )
        for setting in (2, 3) if source == "recon" else (2,):
            results[name, setting] = run(f"train_{task}", f"task_{setting}_{name}", setting=setting, **given)
    return results


def downstream_table(results: TaskResults) -> Table:
    """A row for each image, setting and score, with its paired difference from HyperDM in the same setting."""
    rows = []
    for (name, setting), result in sorted(results.items(), key=lambda item: item[0][1]):
        for score_name, score in result["scores"].items():
            difference = paired_difference(score, results["hyperdm", setting]["scores"][score_name])
            row = {"score": score_name, "setting": setting, "images": name}
            row["denoiser"] = result["model"]["denoiser"] if result["source"] == "recon" else None
            row |= {key: score[key] for key in ("mean", "low", "high")}
            row |= {f"minus_hyperdm_{key}": value for key, value in difference.items()}
            rows += [row | {"bootstrap": result["bootstrap"]}] if score["mean"] is not None else []
    return sorted(rows, key=lambda row: row["score"] not in ("dice", "macro_auc"))


def patient_scores(
    plan: Plan, folders: dict[Variant, Path], main: list[Variant]
) -> dict[Variant, dict[str, list[float]]]:
    """Every model's scorecard lists the same patients in the same order."""
    scores = {}
    for variant, folder in folders.items():
        rows = read_table(folder / "scorecard.csv", SWEPT)
        scores[variant] = {name: [row.number(name) for row in rows] for name in SWEPT}
    for variant, shares in edge_shares(plan, {variant: folders[variant] for variant in main}).items():
        scores[variant] |= shares
    return scores


def run_study(plan: Plan, downstream: str, task_overrides: dict[str, Any], estimate_only: bool) -> Path:
    task = choose_task(plan, downstream)
    main = [
        Variant("hyperdm"),
        *(Variant(model, config_settings(f"train_{model}")[key]) for model, key in LAMBDAS.items()),
    ]
    variants = list(dict.fromkeys([*main, *(Variant(model, 0.0) for model in LAMBDAS), *plan.swept]))
    exported = [*main, Variant("eudiff", 0.0)] if task else []
    on_tasks = (2 + 2 * len(exported)) * task_seconds(plan, task, task_overrides) if task else 0
    forecast = estimate(plan, variants, len(exported), on_tasks)
    log.info(
        "This study trains %d models, with %s. From the start it takes roughly %s.",
        *(len(variants), task or "no downstream task", forecast),
    )
    if estimate_only:
        return plan.output
    with claim(plan.output, plan.identity(), SWEEP_FILES + STUDY_FILES):
        if not plan.split.exists() and (free := shutil.disk_usage(plan.output).free / 1e9) < forecast.gigabytes:
            raise InputError(f"{plan.output}: has only {free:.1f} GB free; set case_limit or slice_stride")
        plan.write_split()
        folders = {variant: plan.train(variant, evaluate=variant not in exported) for variant in variants}
        for variant in exported:
            export: dict[str, Any] = {"checkpoint": plan.checkpoint(variant), "measure#scoring": True}
            folders[variant] = plan.run("inference", f"export_{variant.name}", **export)

        swept = write_sweep(plan, folders)
        scores, direct = read_scorecard(folders[main[0]])["scores"], plan.modality.direct_name
        baseline = {"model": direct} | {
            name: scores[f"{direct.lower().replace('-', '_')}_{name}"]["mean"] for name in ("psnr", "ssim")
        }
        chosen = [row for row in swept if row["lambda"] == 0 or Variant(row["model"], row["lambda"]) in main]
        tables = {"data": data_table(plan), "uncertainty": [*chosen, baseline], "sweep": swept}
        results = run_tasks(plan, task, {v: folders[v] for v in exported}, task_overrides) if task else {}
        if results:
            tables["downstream"] = downstream_table(results)
        for name, rows in tables.items():
            write_table(plan.output / f"{name}.csv", rows)
        write_bytes(plan.output / "case.png", draw_case(plan, {variant: folders[variant] for variant in main}))
        hyperdm, audiff, eudiff = main
        claims = Study(hyperdm, audiff, eudiff, patient_scores(plan, folders, main), results).conclusions()
        about = f"{plan.modality.name.upper()}, {plan.modality.declare(plan.acquisition, 'simulated')}"
        write_study(plan.output, tables, claims, about, plan.reconstructor.level)
        plan.cache.clear()
    log.info("\n%s", "\n".join("({letter}) {claim}: {verdict}. {text}".format(**claim) for claim in claims))
    log.info("\nStudy: %s", plan.output / "report.html")
    return plan.output
