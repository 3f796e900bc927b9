"""Refuses a datalist's key that was plainly meant as one of ours. Other keys, such as the Decathlon's, are ignored."""

import difflib
import functools
import re
from pathlib import Path
from typing import Any

from uqrecon.data.formats import suffix_of
from uqrecon.errors import InputError

# Our keys, and other words for them, in lower case and with only their letters and digits.
ENTRY_WORDS = {
    "patient": r"(patient|subject|subj|sub|participant|person|individual|pat)s?(u?id|name|no|num|number|code)?"
    r"|pid|ptid|mrn",
    "label": r"(label|mask|seg|segmentation|annotation|gt|groundtruth)s?(file|path)?",
    "classes": r"class(name|label|id)?s?|categor(y|ies)|findings?",
    "slice_classes": r"slices?(class(es)?|labels?|findings?)",
}
TOP_WORDS = {
    "modality": r"modalit(y|ies)",
    "intensity_range": r"(intensity|value|hu)(range|window)s?",
}
LEFT_OUT = re.compile(r"[_#]|unlabel|exclude|ignore|skip")


@functools.lru_cache(1024)
def resembles(key: str, field: str, words: str) -> bool:
    letters = "".join(filter(str.isalnum, key))
    if key.startswith(("_", "#")):
        return False
    alike = difflib.SequenceMatcher(None, letters, field.replace("_", "")).ratio() >= 0.8
    return bool(re.fullmatch(words, letters)) or (alike and len(letters) <= len(field) + 1)


def refuse_misnamed(content: dict[str, Any], fields: dict[str, str]) -> None:
    """Beside the right key, a similar one is taken to be the user's own."""
    for field, words in fields.items():
        if content.get(field) is not None:
            continue
        for key, value in content.items():
            if key not in fields and value is not None and resembles(key, field, words):
                raise InputError(f"the key '{key}' isn't read; rename it '{field}', or '_{key}' to have it ignored")


def refuse_lost_scans(content: dict[str, Any], splits: tuple[str, ...]) -> None:
    for key, value in content.items():
        if key in splits or LEFT_OUT.match(key):
            continue
        misspelt = isinstance(value, list) and value and difflib.get_close_matches(key, splits, cutoff=0.75)
        if misspelt or holds_scans(value):
            raise InputError(
                f"the scans under '{key}' would be left out; rename it to one of {', '.join(splits)}, "
                f"or to '_{key}' to have it ignored"
            )


def holds_scans(value: Any) -> bool:
    if isinstance(value, dict):
        return any(holds_scans(item) for item in value.values())
    return isinstance(value, list) and any(is_scan(item) for item in value)


def is_scan(item: Any) -> bool:
    return bool(suffix_of(Path(item))) if isinstance(item, str) else isinstance(item, dict) and "image" in item
