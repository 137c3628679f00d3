"""Finds the settings that have no effect, so that none is ignored in silence."""

import re
from collections.abc import Iterator
from contextlib import suppress

from .errors import SourceError, closest
from .knob import TABLE, names
from .macros import Definition
from .scope import ENVIRONMENT, SUBSYSTEMS, ConfigMacros, knob_named


def idle_settings(macros: ConfigMacros, template_places: set[str]) -> Iterator[str]:
    live = _live_keys(macros)
    for key, (name, _, place) in macros.definitions.items():
        prefix, bare = _split(key)
        if place in template_places or (prefix and key in live):
            continue
        if key == "pycondor_home":
            yield f"{place}: setting {name} here does not move the home. Set it in the environment."
        elif prefix and prefix.upper() not in SUBSYSTEMS:
            match = closest(prefix, SUBSYSTEMS)
            remedy = f"Did you mean {match}.{bare.upper()}?" if match else "Remove it."
            yield f"{place}: {name} has no effect, because there is no daemon {prefix.upper()}. {remedy}"
        elif bare not in live:
            number = found[0] if (found := re.search(r"[0-9]+", bare)) else "1"
            knobs = (knob.replace("<N>", number) for knob in TABLE if "<NAME>" not in knob)
            match = closest(bare, knobs, 0.85)
            # HTCondor passes other things than settings in _CONDOR_ variables.
            if match or place != ENVIRONMENT:
                remedy = f"Did you mean {match}?" if match else "Remove it."
                yield f"{place}: {name} has no effect: it is not a knob here, and no knob uses it. {remedy}"


def _split(key: str) -> tuple[str, str]:
    """A daemon's prefix, and the rest. The names of groups and limits have dots of their own."""
    prefix, _, bare = key.partition(".")
    if prefix.upper() in SUBSYSTEMS and knob_named(bare):
        return prefix, bare
    prefix, _, bare = key.rpartition(".")
    return ("", key) if knob_named(key) else (prefix, bare)


def _live_keys(macros: ConfigMacros) -> set[str]:
    """The knobs, the built-in names, and whatever those use or publish under any subsystem's prefix."""
    by_bare_name: dict[str, list[Definition]] = {}
    for key, definition in macros.definitions.items():
        by_bare_name.setdefault(_split(key)[1], []).append(definition)
    for knob in TABLE.values():
        with suppress(SourceError):
            macros.expand(knob.default, "")
    live: set[str] = set()
    macros.used.update(name.lower() for name in macros.built_in_names())
    macros.used.update(key for key in by_bare_name if knob_named(key))
    while pending := macros.used - live:
        live |= pending
        for key in pending:
            for definition in by_bare_name.get(key, ()):
                with suppress(SourceError):  # Reading the knob reports it.
                    text = macros.expand(definition.text, definition.place)
                    if key == "startd_attrs" or (key.endswith("_attrs") and knob_named(key)):
                        macros.used.update(name.lstrip("+") for name in names(text.lower()))
                    elif key == "startd_cron_joblist":
                        parts = ("executable", "args", "prefix", "mode", "period")
                        macros.used.update(
                            f"startd_cron_{name}_{part}" for name in names(text.lower()) for part in parts
                        )
                    elif key.startswith("system_periodic_") and key.endswith("_names"):
                        rules = (key.removesuffix("names") + name for name in names(text.lower()))
                        macros.used.update(
                            rule + part for rule in rules for part in ("", "_reason", "_subcode")
                        )
    return live
