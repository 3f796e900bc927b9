"""The configs' components. Each config gets the settings that its components refer to, from `uqrecon.settings`."""

import json
import re
from typing import Any

from uqrecon.data.formats import ReadOptions
from uqrecon.physics.acquisition import Acquisition
from uqrecon.settings import GROUPS

type Config = dict[str, Any]


def part(target: str, names: str = "", /, **arguments: Any) -> Config:
    """A component, with the top-level items in `names` passed under their own names."""
    target = target if "." in target else f"uqrecon.{target}"
    return {"_target_": target} | {name: f"@{name}" for name in names.split()} | arguments


def settings_in(components: Config) -> Config:
    used = set(re.findall(r"@(\w+)", json.dumps(components)))
    defaults = {name: value for group in GROUPS for name, value in group().model_dump(mode="json").items()}
    return {name: value for name, value in defaults.items() if name in used}


def with_settings(output: str, components: Config, **defaults: Any) -> Config:
    settings = settings_in(components) | {"output_dir": f"runs/{output}"} | defaults
    return settings | {"initialize": [part("check_settings")]} | components


def scans(**arguments: Any) -> Config:
    return {
        "dataset": part("Scans", " ".join(ReadOptions.model_fields), **arguments),
        "kind": part("modality_name", "checkpoint intensity_range", asked="@modality", scans="@dataset"),
    }


def acquisition(checkpoint: str | None = "@saved", scoring: bool = True, **choices: Any) -> Config:
    declared = "$@intensity_range or @dataset.intensity_range(@kind)"
    fields = " ".join(Acquisition.model_fields)
    return {
        "imaging": part("choose_modality", name="@kind", checkpoint=checkpoint, intensity_range=declared),
        "acquisitions": part("choose_acquisitions", fields, modality="@imaging", checkpoint=checkpoint, **choices),
        "measure": part("Measured", "acquisitions device image_size", modality="@imaging", scoring=scoring),
    }


def model(kept: bool = True, **arguments: Any) -> Config:
    """Without `kept`, no maps are written, so there are no samples to keep or slices to skip."""
    shape = dict.fromkeys(["stages", "varied_stages", "widths", "residual_width", "error_widths", "spread"])
    network = part("build_network", "device seed mixed_precision denoiser", checkpoint="@saved", modality="@kind")
    sampler = part("Sampler", "preset weight_sets trajectories seed", steps="@sampler_steps", network="@network_def")
    reconstructor = part("Reconstructor", "sampler measure level check" + " slice_stride" * kept, **arguments)
    return {
        "network_def": network | shape,
        "sampler": sampler
        | {"checkpoint": "@saved"}
        | ({"samples": "@save_samples", "sample_kind": "@sample_kind"} if kept else {}),
        "reconstructor": reconstructor | {"checkpoint": "@saved"},
    }


def evaluator(for_tasks: bool = False) -> Config:
    handlers = [
        part("ProbeHandler", _disabled_="$not @probes"),
        part("ScoreHandler"),
        part("RegionHandler"),
        part("NiftiWriter", for_tasks=for_tasks),
        part("FastmriWriter"),
        part("PictureWriter"),
        part("TableWriter"),
        part("ReportWriter", _disabled_="$not @report"),
        part("ProgressHandler"),
    ]
    return {"evaluator": part("Evaluator", "reconstructor load", handlers=handlers)}


def run(target: str, names: str, **arguments: Any) -> Config:
    return {"run": [part("join_ranks", "device"), part(target, f"{names} output_dir", **arguments)]}


TRAINED = {
    "saved": part("find_checkpoint", "model bundle_root", path="@checkpoint", modality="@kind"),
    "load": part("LoadSliced"),
}
SPLITS = part("split_scans", "reconstructor phantoms output_dir", scans="@dataset")
LISTED = scans(folder="@dataset_dir", annotations="@annotations")
FOR_MONAI_LABEL = {
    "preprocessing": part(
        "monai.transforms.Compose",
        _desc_="MONAI Label's BundleInferTask runs network_def between these three; `run` doesn't use them.",
        transforms=[part("monai.transforms.LoadImaged", keys="image", ensure_channel_first=True)],
    ),
    "inferer": part("monai.inferers.SimpleInferer"),
    "postprocessing": part(
        "monai.transforms.Compose",
        transforms=[part("monai.transforms.Lambdad", keys="pred", func="$lambda maps: maps[:1]")],
    ),
}
REDUCTIONS = {
    "audiff": part("AUDiffObjective", "sigma", weight="@lambda_au", perturbations=5, sampler_steps=2, image_range=45.0),
    "eudiff": part("EUDiffObjective", weight="@lambda_eu", weight_sets=3, sampler_steps=2),
}


FIRST_RATES = {
    "learning_rate": "$0.001 if @fine_tune else 0.003",
    "kernel_learning_rate": "$0.002 if @fine_tune else 0.007",
}


def trainer(objective: Config, **arguments: Any) -> Config:
    objective = objective | {"network": "@network_def"}
    return part("Trainer", objective=objective, data="@training_data", **arguments, handlers="@handlers")


def training(name: str) -> Config:
    steps = part("hyperdm_steps", "steps fine_tune", own_steps="@hyperdm_steps", scans="@dataset")
    trainers = {"trainer": trainer(part("HyperDMObjective", logarithmic=True), steps=steps, **FIRST_RATES)}
    if name in REDUCTIONS:
        rates = {"learning_rate": 0.001, "kernel_learning_rate": 0.001, "scale_learning_rate": 0.06}
        later = trainer(REDUCTIONS[name], steps="$@steps or @reduction_steps", **rates, freeze_base="@freeze_base")
        trainers = {"base_trainer": trainers["trainer"], "trainer": later}
    else:  # accepted, so that one overlay serves all three configs
        trainers["trainer"]["_requires_"] = ["@reduction_steps", "@freeze_base"]
    slices = {"cases": "$@splits.split('training')", "transform": "@augment", "acquisitions": "$@acquisitions.mix"}
    components = {
        **LISTED,
        "saved": part("find_checkpoint", path="@checkpoint", modality="@kind", model="hyperdm", required="@fine_tune"),
        "splits": SPLITS | {"fine_tune": "@fine_tune"},
        "load": part("LoadSliced", cache=part("SliceCache", "output_dir", folder="@cache_dir")),
        "augment": part("monai.transforms.Compose", transforms=[part("Augmentd", modality="@imaging")]),
        **acquisition(several=True, vary="@vary_acquisition"),
        "training_data": part("TrainingSlices", "load measure batch_size workers seed", **slices),
        **model(),
        **evaluator(),
        "handlers": [
            part("ValidationHandler", "evaluator", cases="$@splits.split('validation')", times=5, most=12),
            part("LogHandler", log_dir="$@output_dir / 'tensorboard'"),
            part("ProgressHandler"),
        ],
        **trainers,
        **run(
            "run_training",
            f"{' '.join(trainers)} evaluator evaluate model fine_tune",
            draws="@calibration_draws",
            scans="@dataset",
            dataset="@splits",
        ),
    }
    return with_settings(name, components)


def task(kind: str, names: str, network: Config, last: Config) -> Config:
    more = {"criterion": part("monai.losses.DiceCELoss", sigmoid=True, batch=False), "shift": "@shift"}
    made = part(
        kind, f"dataset_dir output_dir source split device seed {names}", **(more if kind == "Segmentation" else {})
    )
    return {"task": made, "network_def": network, "run": [last | {"task": "@task", "network": "@network_def"}]}


UNET = part(
    "monai.networks.nets.UNet", _mode_="callable", spatial_dims=2, in_channels="$@task.channels", out_channels=1
)
RESNET = part("monai.networks.nets.resnet34", _mode_="callable", spatial_dims=2, n_input_channels="$@task.channels")
RESNET |= {"num_classes": "$len(@task.labels)", "conv1_t_stride": 2, "widen_factor": 1.0}
FALLBACK = {
    "_desc_": "Only for a checkpoint that doesn't hold its network: format version 1, or a network of your own."
}
SEGMENTER = UNET | {"channels": [8, 24, 24, 48, 48, 64, 96, 96], "strides": [1, 2, 1, 2, 1, 2, 2]}
SEGMENTER |= {"num_res_units": 0, "norm": "batch", "act": "relu"}
FIRST_SEGMENTER = UNET | FALLBACK | {"channels": [16, 32, 64, 128], "strides": [2, 2, 2], "num_res_units": 2}
FIRST_SEGMENTER |= {"norm": "batch", "act": ["leakyrelu", {"negative_slope": 0.2}]}
TASK_TRAINING = "setting steps batch_size size"


def planned(last: Config) -> Config:
    apart = ("model", "lambda_eu", "save_samples", "sample_kind", "fine_tune", "evaluate", "report")
    shared = {name: f"@{name}" for name in settings_in(training("eudiff")) if name not in apart}
    return {"plan": part("Plan", "lambdas case_limit training_overrides", shared=shared), "run": [last]}


def all_configs() -> dict[str, Config]:
    inference = {
        **scans(data="@input", folder="@dataset_dir", annotations="@annotations"),
        **TRAINED,
        **acquisition(scoring=False),
        **model(method="@method"),
        **evaluator(for_tasks=True),
        **FOR_MONAI_LABEL,
        **run("run_inference", "evaluator", scans="@dataset"),
    }
    evaluation = (
        LISTED
        | TRAINED
        | {"splits": SPLITS | {"always": False}}
        | acquisition(several=True, vary=False)
        | model(method="@method")
    )
    evaluation |= evaluator() | run("run_evaluation", "evaluator", dataset="@splits")
    calibration = scans(folder="@dataset_dir") | TRAINED | acquisition(several=True) | model(False, method="@method")
    calibration["evaluator"] = part("Evaluator", "reconstructor load", handlers=[part("ProgressHandler")])
    calibration |= run("run_calibration", "evaluator", draws="@calibration_draws", scans="@dataset")
    simulation = {"dataset": part("Scans", data="@input")}
    simulation["kind"] = part("modality_name", asked="@modality", checkpoint=None, scans="@dataset")
    simulation |= acquisition(None) | {"imaging": part("choose_modality", name="@kind")}
    last = {"run": [part("run_simulation", "measure output_dir seed", scans="@dataset")]}
    segmentation = task(
        "Segmentation", TASK_TRAINING, SEGMENTER, part("train_task", learning_rate=0.005, weight_decay=0.05)
    )
    classification = task(
        "Classification", TASK_TRAINING, RESNET, part("train_task", learning_rate=0.003, weight_decay=0.05)
    )
    study = planned(part("run_study", "plan downstream task_overrides estimate_only"))
    return {
        **{f"train_{name}": training(name) for name in ("hyperdm", *REDUCTIONS)},
        "inference": with_settings("inference", inference, probes=False, bundle_root=None),
        "evaluate": with_settings("evaluate", evaluation, bundle_root=None),
        "calibrate": with_settings("calibrate", calibration, bundle_root=None),
        "simulate": with_settings("simulate", simulation | last),
        "train_segmentation": with_settings("segmentation", segmentation, steps=1500, batch_size=16),
        "train_classification": with_settings("classification", classification, steps=400, batch_size=16, size=96),
        "segment": with_settings("segment", task("Segmentation", "checkpoint", FIRST_SEGMENTER, part("run_task"))),
        "classify": with_settings(
            "classify", task("Classification", "checkpoint", RESNET | FALLBACK, part("run_task"))
        ),
        "sweep_lambda": with_settings("sweep", planned(part("run_sweep", "plan"))),
        "study": with_settings("study", study),
    }
