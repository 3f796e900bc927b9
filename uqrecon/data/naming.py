"""Gives each case a name of its own, and a patient."""

import os
import re
import unicodedata
from collections import Counter
from dataclasses import replace

from uqrecon.data.case import Case
from uqrecon.data.readers import header_patient


def folder_name(name: str) -> str:
    """A name that is safe as a visible folder on any system."""
    name = re.sub(r"[\x00-\x1f/\\\ud800-\udfff]" if os.name != "nt" else r'[\x00-\x1f/\\<>:"|?*]', "_", name)
    name = unicodedata.normalize("NFC", name).encode()[:180].decode(errors="ignore")
    return re.sub(r"^\.|[. ]$", "_", name) or "case"


def name_cases(cases: list[Case]) -> list[Case]:
    """Make names distinct, by folder and then by number, and give each case a patient."""
    counts = Counter(folder_name(case.name).casefold() for case in cases)
    siblings = Counter((folder_name(case.name).casefold(), case.path.parent) for case in cases)
    taken: set[str] = set()
    first_cases: dict[str, str] = {}
    named = []
    for case in cases:
        key = folder_name(case.name).casefold()
        elsewhere = counts[key] > siblings[key, case.path.parent]
        base = name = folder_name(f"{case.path.resolve().parent.name}_{case.name}" if elsewhere else case.name)
        number = 1
        while name.casefold() in taken:
            number += 1
            name = f"{base}_{number}"
        taken.add(name.casefold())
        patient = case.patient or first_cases.setdefault(header_patient(case) or f"\0{name}", name)
        named.append(replace(case, name=name, patient=patient))
    return named
