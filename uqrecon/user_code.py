"""A user's own function or class: finding it by name, and recording which one ran."""

import hashlib
import inspect
import pkgutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from uqrecon.errors import InputError


def resolve(setting: str, given: Any, built_in: dict[str, Any]) -> Any:
    """Only a setting reaches this. A name in a checkpoint is never imported."""
    if not isinstance(given, str):
        return given
    if given in built_in:
        return built_in[given]
    if ":" not in given:
        raise InputError(f"{setting} is '{given}'; it must be {', '.join(built_in)} or module:name")
    try:
        return pkgutil.resolve_name(given)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{setting} is '{given}', which can't be imported ({error})") from error


def name_of(code: Any) -> str:
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def fingerprint(code: Any) -> str:
    """Changes with a function's name and constants, and with the weights and numbers that it holds or refers to."""
    return hashlib.sha256(b"\0".join(contents(code, depth=3))).hexdigest()[:16]


def contents(code: Any, depth: int) -> Iterator[bytes]:
    inside: list[Any] = []
    if isinstance(code, torch.Tensor):
        yield code.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()
    elif isinstance(code, float):
        yield repr(code).encode()
    elif isinstance(code, torch.nn.Module):
        yield type(code).__name__.encode()
        for value in code.state_dict().values():
            yield from contents(value, 0)
    elif isinstance(code, partial):
        inside = [code.func, *code.args, *code.keywords.values()]
    elif inspect.ismethod(code):
        inside = [code.__func__, code.__self__]
    elif inspect.isfunction(code):
        yield code.__name__.encode()
        used = inspect.getclosurevars(code)
        referred = [value for value in {**used.globals, **used.nonlocals}.values() if not inspect.isfunction(value)]
        inside = [*code.__code__.co_consts, *(code.__defaults__ or ()), *referred]
    elif callable(code) and not inspect.isclass(code):
        inside = list(getattr(code, "__dict__", {}).values())
    for part in inside if depth else ():
        yield from contents(part, depth - 1)
