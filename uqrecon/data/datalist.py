"""Data sets: a `datalist.json` in MONAI's Decathlon form, or whatever a folder holds."""

import functools
import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FiniteFloat,
    NonNegativeInt,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from uqrecon.data.case import Case
from uqrecon.data.discovery import cases_at
from uqrecon.data.formats import ReadOptions
from uqrecon.data.naming import name_cases
from uqrecon.data.sidecar import is_sidecar
from uqrecon.data.slips import ENTRY_WORDS, TOP_WORDS, refuse_lost_scans, refuse_misnamed
from uqrecon.errors import InputError, describe
from uqrecon.ownership import is_output

SPLITS = ("training", "validation", "calibration", "test")
ALIASES = {"train": "training", "val": "validation", "valid": "validation", "testing": "test", "patient_id": "patient"}
MODALITY_WORDS = {"ct": "ct", "mri": "mri", "mr": "mri", "t1": "mri", "t1w": "mri", "t2": "mri", "flair": "mri"}


@dataclass(frozen=True)
class Dataset:
    """`listed` says that a datalist named the cases."""

    cases: list[Case]
    listed: bool = False
    modality: str | None = None
    intensity_range: tuple[float, float] | None = None
    annotations: Path | None = None

    @property
    def has_splits(self) -> bool:
        """A datalist with only a training list leaves the splitting to us."""
        return self.listed and any(case.split != "training" for case in self.cases)

    def split(self, name: str) -> list[Case]:
        return [case for case in self.cases if case.split == name]


def whole_number(value: Any) -> Any:
    """Patient 7.0, as a spreadsheet export writes it, is patient 7."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def as_path(value: Any) -> str:
    """pydantic's own text refuses the stand-ins for bytes that aren't UTF-8, which a file's name may hold."""
    if isinstance(value, bool) or not isinstance(value, str | int) or "\0" in str(value):
        raise ValueError("it must be one file's or folder's name")
    return str(value).strip().replace("\\", "/")


def mask_or_class(value: Any) -> int | str:
    return int(value) if isinstance(whole_number(value), int) else as_path(value)


class Entry(BaseModel):
    """`which_scan` picks one of several scans in `image`, as `place_in` names them."""

    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    image: Annotated[str, PlainValidator(as_path)]
    which_scan: Annotated[str, PlainValidator(as_path)] | None = None
    patient: Annotated[str | None, BeforeValidator(whole_number)] = None
    label: Annotated[int | str, PlainValidator(mask_or_class)] | None = None
    classes: Annotated[tuple[str, ...] | None, BeforeValidator(as_list)] = None
    slice_classes: tuple[tuple[NonNegativeInt, str], ...] = ()


def plain_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [ALIASES.get(key.strip().lower(), key.strip().lower()) for key, _ in pairs]
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(f"the key '{repeated[0]}' appears twice in one object")
    return dict(zip(keys, (value for _, value in pairs), strict=True))


def read_entry(raw: Any, folder: Path, split: str, find: Callable[[Path], list[Case]]) -> list[Case]:
    raw = {"image": raw} if isinstance(raw, str) else raw
    entry = Entry.model_validate(raw)
    classes = (str(entry.label),) if isinstance(entry.label, int) and entry.classes is None else entry.classes
    refuse_misnamed(raw | {"classes": classes}, ENTRY_WORDS)
    if not entry.image:
        raise InputError("its 'image' is empty")
    cases = find(folder / entry.image)
    if entry.which_scan is not None:
        cases = [case for case in cases if place_in(case, folder / entry.image) == entry.which_scan]
        if not cases:
            raise InputError(f"no scan in {entry.image} begins with '{entry.which_scan}'; correct its 'which_scan'")
    label = folder / entry.label if entry.label and isinstance(entry.label, str) else None
    known = {"classes": classes, "slice_classes": entry.slice_classes, "patient": entry.patient or ""}
    return [
        replace(case, split=split, named=bool(entry.patient), label=label or case.label, **known)  # type: ignore[arg-type]
        for case in cases
    ]


def place_in(case: Case, image: Path) -> str:
    """Which of the scans in a folder or file this is: its first file there, and its part of that file."""
    first = (*case.series, case.path)[0]
    return "/".join(filter(None, [*first.relative_to(image).parts, case.part]))


def read_datalist(path: Path, options: ReadOptions) -> Dataset:
    where = ""
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=plain_keys)
        if not isinstance(content, dict) or not any(content.get(split) for split in SPLITS):
            raise InputError(f"lists no scans under {', '.join(SPLITS)}")
        refuse_lost_scans(content, SPLITS)
        refuse_misnamed(content, TOP_WORDS)
        cases, find = [], functools.cache(lambda image: cases_at(image, options))
        for split in SPLITS:
            where = f"'{split}': "
            for number, raw in enumerate(TypeAdapter(list).validate_python(content.get(split) or []), 1):
                where = f"entry {number} of '{split}': "
                cases += read_entry(raw, path.parent, split, find)
        where = "intensity_range: "
        declared: Any = TypeAdapter(tuple[FiniteFloat, FiniteFloat] | None).validate_python(
            content.get("intensity_range")
        )
    except ValidationError as error:
        raise InputError(f"{path}: {where}{describe(error)}") from error
    except InputError as error:
        raise InputError(f"{path}: {where}{error}") from error
    except ValueError as error:
        raise InputError(f"{path}: isn't valid JSON in UTF-8 ({error})") from error
    word = content.get("modality")
    word = next(iter(word.values()), None) if isinstance(word, dict) else word
    modality = MODALITY_WORDS.get(str(word).strip().lower())
    if word and modality is None:
        raise InputError(f"{path}: its modality is '{word}'; it must be CT or MRI")
    return Dataset(cases, True, modality, declared)


def find_dataset(paths: Sequence[Path], options: ReadOptions | None = None) -> Dataset:
    """The cases of files, folders and datalists. A scan or a patient in two splits is refused."""
    parts, options = [], options or ReadOptions()
    for path in [path for path in paths if not is_sidecar(path)] or paths:
        datalist = path / "datalist.json" if path.is_dir() else path
        listed = datalist.suffix.lower() == ".json" and datalist.is_file() and not is_output(datalist)
        parts.append(read_datalist(datalist, options) if listed else Dataset(cases_at(path, options)))
    unique: dict[object, Case] = {}
    for case in (case for part in parts for case in part.cases):
        first = unique.setdefault((os.path.realpath(case.series[0] if case.series else case.path), case.part), case)
        if first.split != case.split:
            raise InputError(f"{case.path}: is listed in both '{first.split}' and '{case.split}'")
    cases = name_cases(list(unique.values()))
    splits: dict[str, str] = {}
    for case in cases:
        if splits.setdefault(case.patient.casefold(), case.split) != case.split:
            raise InputError(
                f"{paths[0]}: patient {case.patient} is in both '{splits[case.patient.casefold()]}' and "
                f"'{case.split}'; keep all of a patient's scans in one list"
            )
    if len({(part.modality, part.intensity_range) for part in parts if part.listed}) > 1:
        raise InputError("the datalists differ in modality or intensity_range; run them separately")
    return replace(next((part for part in parts if part.listed), parts[0]), cases=cases)


def as_datalist(dataset: Dataset, modality: str, intensity_range: tuple[float, float] | None) -> dict[str, Any]:
    """A datalist that gives the same splits again."""

    def entry(case: Case) -> dict[str, Any]:
        label = case.label and str(case.label.resolve())
        labels = {"label": label, "classes": case.classes, "slice_classes": case.slice_classes or None}
        scan = {"image": str(case.path.resolve()), "which_scan": place_in(case, case.path) or None}
        fields = {**scan, "patient": case.patient, **labels}
        return {key: value for key, value in fields.items() if value is not None}

    about = {"modality": modality, "intensity_range": intensity_range}
    return about | {split: [entry(case) for case in dataset.split(split)] for split in SPLITS}
