"""Readable names, with units, for the metrics, settings and columns that reports show."""

import re
from collections.abc import Mapping
from typing import Any

from agefl.analysis.comparison_tables import OWN_PREFIX
from agefl.analysis.metrics import METRICS
from agefl.reports.formatting import SETTING_DIGITS, power_for
from agefl.runfolder.metric_columns import TRAIN_PREFIX

_NAMES = {
    "accuracy": "Test accuracy",
    "loss": "Test loss",
    "reached_target": "Share reaching target",
    "time_s": "Virtual time",
    "step": "Training steps",
    "cost": "Cost per round",
    "age_s": "Age of data",
    "energy_j": "Energy per device and round",
    "energy_to_target_j": "Device energy to target",
    "total_energy_j": "Energy",
    "used": "Updates used per round",
    "fairness": "Jain's fairness",
    "utility": "Utility per slot",
    "aoi": "Mean AoI",
    "violations": "AoI violation ratio",
    "packets": "Packets per slot",
    "available": "Devices available",
    "with_charge": "Devices with charge left",
    "charge": "Share of charge left",
    "collect_interval": "Collection interval",
    "cpu_hz": "CPU frequency",
    "max_cpu_hz": "Top CPU frequency",
    "power_w": "Transmit power",
    "x_m": "x",
    "y_m": "y",
    "late_utility_sd": "SD of late utility",
    "max_age_s": "Age threshold",
    "max_age_slots": "Age threshold",
    "learning.alpha": "Dirichlet α",
    "selection.count": "Devices selected",
    "compression.ratio": "Compression ratio",
    "compression.bits": "Quantisation bits",
}
"""By column, or by the last part of a dotted key. Other names are made from their words."""
_UNITS = {"aoi": "slots", "collect_interval": "sample times"}
_UNIT_SUFFIXES = {
    **{"_m_s": "m/s", "_deg_per_s": "°/s", "_dbm_hz": "dBm/Hz", "_bps": "bit/s", "_s": "s"},
    **{"_hz": "Hz", "_j": "J", "_w": "W", "_m": "m", "_db": "dB", "_dbm": "dBm"},
    "_age_slots": "slots",
}
_ACRONYMS = {"aoi": "AoI", "cpu": "CPU", "snr": "SNR"}
_PEOPLE = ("Dirichlet", "Jain", "Rician")
_PREFIXES = {-12: "p", -9: "n", -6: "µ", -3: "m", 3: "k", 6: "M", 9: "G"}
_TAKE_A_PREFIX = ("Hz", "bit/s", "J", "W")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def heading(column: str, power: int = 0) -> str:
    """Such as "Latency (s)". `power` is the power of ten in which the values are shown."""
    name, unit = name_and_unit(column, power)
    return f"{name} ({unit})" if unit else name


def name_and_unit(column: str, power: int = 0) -> tuple[str, str]:
    """The two parts of a heading. The name of a user's own metric stays as it is."""
    last, unit = column.removesuffix(".name").rpartition(".")[2], ""
    if own := re.fullmatch(f"({OWN_PREFIX}|{TRAIN_PREFIX})(.*)", column, re.DOTALL):
        name = f"{'Test' if own[1] == OWN_PREFIX else 'Training'} {own[2]}"
    else:
        suffix = next((each for each in _UNIT_SUFFIXES if last.endswith(each)), "")
        unit = _UNITS.get(last) or _UNIT_SUFFIXES.get(suffix, "")
        words = " ".join(_ACRONYMS.get(word, word) for word in last.removesuffix(suffix).split("_"))
        name = _NAMES.get(column) or _NAMES.get(last) or words[:1].upper() + words[1:]
    if unit in _TAKE_A_PREFIX and power in _PREFIXES:
        return name, _PREFIXES[power] + unit
    return name, f"{times_ten_to(power)} {unit}".strip()


def with_target(text: str, metric: str, accuracy: float) -> str:
    """A metric's heading that says what the target is, such as "Time to 90% (s)"."""
    is_about_it = metric in METRICS and "_target" in metric
    return text.replace("target", f"{100 * accuracy:g}%") if is_about_it else text


def times_ten_to(power: int) -> str:
    """Such as "×10⁶", or nothing for 0."""
    return f"×10{str(power).translate(_SUPERSCRIPTS)}" if power else ""


def in_a_sentence(text: str) -> str:
    """A heading without its first capital, unless that starts an acronym or a name."""
    return text if text.startswith((*_ACRONYMS.values(), *_PEOPLE)) else text[:1].lower() + text[1:]


def shown_value(value: Any) -> str:
    """A setting's value."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return (
        f"{value:.{SETTING_DIGITS}g}".replace("inf", "∞")
        if isinstance(value, float)
        else str(value)
    )


def described(settings: Mapping[str, Any]) -> str:
    """A variant and its varied values in words, such as "FedAvg, deadline = 2 s"."""
    parts: list[str] = []
    for key, value in settings.items():
        name, unit = name_and_unit(key)
        if unit in _TAKE_A_PREFIX and isinstance(value, int | float):
            power = power_for([value])
            value, unit = value / 10.0**power, name_and_unit(key, power)[1]
        part = f"{in_a_sentence(name) if parts else name} = {shown_value(value)} {unit}".strip()
        parts.append(str(value) if key == "variant" or key.endswith(".name") else part)
    return ", ".join(parts)
