"""`report.html`: one self-contained page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from uqrecon.files import write_bytes
from uqrecon.model.checkpoint import Record
from uqrecon.outputs.findings import MAIN_SCORES, Findings, counted, figure, flag_reason, slices_named
from uqrecon.outputs.panels import palette, titles
from uqrecon.outputs.previews import Preview, fitting_previews, stored_preview
from uqrecon.outputs.records import CaseRecord
from uqrecon.uncertainty.scores import NOMINAL_LEVELS

PAGE_BYTES = 19_500_000  # the viewer's own code and the escaping of names come on top
LISTED = 500  # rows of a table


def shown(value: Any, form: str | None = None) -> str:
    """A table's cell. `form` is a format specification."""
    if value is None or isinstance(value, jinja2.Undefined):
        return "–"
    return value if isinstance(value, str) else format(value, form) if form else figure(value, 4)


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def render(template: str, **values: Any) -> bytes:
    loader = jinja2.PackageLoader("uqrecon.outputs")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    filters: list[Callable[..., str]] = [shown, sentence, counted, slices_named]
    environment.filters |= {function.__name__: function for function in filters}
    return environment.get_template(template).render(**values).encode(errors="replace")


def described(record: CaseRecord, case: dict[str, Any]) -> Preview | None:
    """A case's preview, with the words that the viewer puts beside it."""
    if (preview := stored_preview(record)) is None:
        return None
    reasons = {flag["slice"]: sentence(flag_reason(flag)) for flag in case["flags"]}
    slices = [piece | {"flag": reasons.get(piece["index"])} for piece in preview["slices"]]
    declared = case["measurement"]["declared"]
    about = sentence(f"{case['source']} ({declared})" if declared else case["source"])
    return preview | {
        "name": case["case"],
        "about": about,
        "warnings": list(map(sentence, case["warnings"])),
        "slices": slices,
    }


def training_picture(model: Record) -> str:
    from uqrecon.outputs.charts import inline, training_chart  # slow to import, and only training needs it

    return inline(training_chart(model.phases))


def write_report(
    path: Path, findings: Findings, records: list[CaseRecord], model: Record | None, trained_here: bool
) -> None:
    """Flagged cases come first, then the least accurate. There is no `model` under another method."""
    listed = sorted(
        zip(records, findings.cases, strict=True),
        key=lambda pair: (not pair[1]["flags"], pair[1]["metrics"].get("psnr", 0)),
    )
    cases = [case for _, case in listed]
    page = partial(
        render,
        "report.html",
        findings=findings,
        model=model,
        cases=cases[:LISTED],
        regions=[(case, region) for case in cases for region in case.get("regions") or ()],
        most=LISTED,
        main_scores=MAIN_SCORES,
        levels=NOMINAL_LEVELS,
        training=training_picture(model) if trained_here and model and model.phases else None,
        titles=titles(findings.direct_name, findings.level),
        palettes={name: list(palette(name)) for name in ("gray", "inferno", "viridis")},
    )
    loaders = [partial(described, record, case) for record, case in listed]
    write_bytes(path, page(previews=fitting_previews(loaders, PAGE_BYTES - len(page(previews=[])))))
