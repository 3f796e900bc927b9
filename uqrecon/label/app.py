"""The app: its datastore, inference, scoring and choice of the next scan."""

import math
import tempfile
from pathlib import Path
from typing import Any

from monailabel.datastore.local import LocalDatastore
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.scoring import ScoringMethod
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.tasks.activelearning.random import Random

from uqrecon import __version__
from uqrecon.data.case import Case
from uqrecon.data.formats import suffix_of
from uqrecon.errors import InputError
from uqrecon.label.guards import plain_name, self_contained
from uqrecon.label.studies import Studies
from uqrecon.label.tasks import Reconstruction, Segmenter, UnreliableRegions

STORED_MAPS = ("au", "eu", "halfwidth")


class GuardedDatastore(LocalDatastore):
    """Names can't lead out of the work folder, and no request can change or delete a user's scan."""

    def __init__(self, studies: Studies) -> None:
        super().__init__(
            str(studies.images), extensions=["*.nii.gz", "*.nii", "*.seg.nrrd", "*.nrrd"], auto_reload=False
        )
        self.studies = studies

    def _to_id(self, file: str) -> tuple[str, str]:
        """MONAI Label's own drops every repeat of the extension, and mistakes dots in a name for one."""
        suffix = ".seg.nrrd" if file.endswith(".seg.nrrd") else suffix_of(Path(file))
        return file[: len(file) - len(suffix)], suffix

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        if plain_name(image_id) in self.list_images():
            raise InputError(f"there is already a study called '{image_id}'")
        return str(super().add_image(image_id, str(self_contained(Path(image_filename))), image_info))

    def remove_image(self, image_id: str) -> None:
        if image_id in self.studies.studies:
            raise InputError(f"'{image_id}' is one of your own scans; the server never deletes those")
        super().remove_image(image_id)

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        self.studies.study(image_id)
        label = self_contained(Path(label_filename))
        saved = str(super().save_label(image_id, str(label), plain_name(label_tag), label_info))
        if label_tag == "final":
            self.studies.list_label(image_id, Path(self.get_label_uri(image_id, label_tag)))
        return saved

    def remove_label(self, label_id: str, label_tag: str) -> None:
        super().remove_label(label_id, label_tag)
        if label_tag == "final":
            self.studies.list_label(label_id, None)


class EpistemicScoring(ScoringMethod):
    def __init__(self, studies: Studies) -> None:
        super().__init__("HyperDM's epistemic uncertainty of each unlabelled scan")
        self.studies = studies

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, float]:
        scores = {}
        for name in datastore.get_unlabeled_images():
            try:
                scores[name] = self.studies.epistemic(name)
                datastore.update_image_info(name, {"epistemic_uncertainty": scores[name]})
            except InputError as error:
                datastore.update_image_info(name, {"error": str(error)})
        return scores


class MostUncertainFirst(Strategy):
    """A scan that was offered and skipped waits until the others have had their turn."""

    def __init__(self, scoring: EpistemicScoring) -> None:
        super().__init__("The unlabelled scan with the most epistemic uncertainty")
        self.scoring, self.offered = scoring, dict[str, int]()

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any] | None:
        scores = self.scoring(request, datastore)
        if (
            name := min(scores, key=lambda name: (self.offered.get(name, -math.inf), -scores[name]), default=None)
        ) is None:
            return None
        self.offered[name] = max(self.offered.values(), default=0) + 1
        return {"id": name}


class Uqrecon(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        checkpoint = Path(conf["checkpoint"]) if conf.get("checkpoint") else None
        self.scans = Studies(Path(studies).resolve(), checkpoint, conf.get("modality"))
        description = "CT and MRI reconstruction with error bars. Research software, not a medical device."
        super().__init__(app_dir, studies, conf, "uqrecon", description, __version__)

    def init_datastore(self) -> GuardedDatastore:
        return GuardedDatastore(self.scans)

    def init_infers(self) -> dict[str, Any]:
        optional = {"segmentation": Segmenter(Path(self.conf["segmenter"]))} if self.conf.get("segmenter") else {}
        return {"reconstruction": Reconstruction(), "unreliable_regions": UnreliableRegions()} | optional

    def init_scoring_methods(self) -> dict[str, Any]:
        return {"epistemic": EpistemicScoring(self.scans)}

    def init_strategies(self) -> dict[str, Any]:
        return {"epistemic": MostUncertainFirst(EpistemicScoring(self.scans)), "random": Random()}

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """`image` is a study's id, or an upload in the server's private temporary folder; never any other path."""
        image, task = str(request.get("image")), self._infers.get(request.get("model"))
        if task is None:
            raise InputError(f"there is no model '{request.get('model')}'; choose from {', '.join(self._infers)}")
        if Path(image).is_absolute() and Path(image).resolve().is_relative_to(Path(tempfile.gettempdir()).resolve()):
            upload = self_contained(Path(image))
            result: Any = self.scans.model(Case("upload", upload))[0].reconstruct(upload)
        else:
            result = self.scans.result(image)
            for kind in STORED_MAPS:
                if kind in result.summary["maps"]:
                    self.datastore().save_label(image, str(result.path(kind)), kind, {"model": result.summary["model"]})
                elif self.datastore().get_label_uri(image, kind):  # an earlier checkpoint's
                    self.datastore().remove_label(image, kind)
        file, told = task(request | {"result": result})
        return {"file": file, "params": told}
