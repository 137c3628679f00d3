"""NVIDIA's GPUs, as its management library reports them, and those that CUDA_VISIBLE_DEVICES leaves."""

import contextlib
import ctypes
import importlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...classad import ClassAd
from ...protocol.host import python_command

_VARIABLE = "CUDA_VISIBLE_DEVICES"
_CUDA_TIMEOUT_S = 30
_LIBRARY = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"


@dataclass
class Card:
    uuid: str = ""  # Unknown if it is broken.
    gpus: list[ClassAd] = field(default_factory=list)  # Itself, or its MIG slices.
    faults: list[str] = field(default_factory=list)


def visible(cards: list[Card], environ: Mapping[str, str]) -> tuple[list[ClassAd], list[str]]:
    """The GPUs to offer, and why any is not. `cards` are in NVML's order."""
    if _VARIABLE not in environ:
        return [gpu for card in cards for gpu in card.gpus], [each for card in cards for each in card.faults]
    gpus: dict[str, ClassAd] = {}
    faults: list[str] = []
    numbered: list[Card] | None = None
    for word in (word.strip() for word in environ[_VARIABLE].split(",")):
        slices = []
        if re.fullmatch("[0-9]{1,9}", word):
            try:
                numbered = _numbered(cards, environ) if numbered is None else numbered
            except OSError as error:
                remedy = "Name the GPUs by the UUIDs of `nvidia-smi -L`, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
                faults.append(f"The numbers in {_VARIABLE} cannot be told apart, as {error}. {remedy}")
                break
            if not (named := numbered[int(word) : int(word) + 1]):
                break  # As in CUDA, the list ends at a number that no card has.
        elif word.startswith(("GPU-", "MIG-")):
            named = [card for card in cards if card.uuid.startswith(word)]
            slices = [gpu for card in cards for gpu in card.gpus if gpu["DeviceUuid"].startswith(word)]
            if len(named + slices) != 1:
                count = "several GPUs" if named or slices else "no GPU that works"
                faults.append(f"{word} in {_VARIABLE} names {count}. Compare it with `nvidia-smi -L`")
                continue
        else:
            break  # Such as -1, or Slurm's NoDevFiles.
        gpus |= {gpu["Id"]: gpu for gpu in slices + [gpu for card in named for gpu in card.gpus]}
        faults += [fault for card in named for fault in card.faults]
    return list(gpus.values()), faults


def _numbered(cards: list[Card], environ: Mapping[str, str]) -> list[Card]:
    """In the order that the numbers refer to. Raises OSError.

    NVML counts by place on the bus. So does Slurm, among the cards that a job may open, whatever CUDA would
    make of its numbers. CUDA puts the fastest first, by a measure that it does not publish.
    """
    models = {card.gpus[0].get("DeviceName") if card.gpus else None for card in cards}
    is_by_bus = "SLURM_JOB_ID" in environ or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if is_by_bus or len(cards) < 2 or (len(models) == 1 and None not in models):
        return cards
    by_uuid = {card.uuid: card for card in cards}
    return [by_uuid.get(uuid) or Card(uuid) for uuid in _ask_cuda(environ)]


def _ask_cuda(environ: Mapping[str, str]) -> list[str]:
    words, variables = python_command(f"{__package__}.cuda_order")
    environment = {name: value for name, value in environ.items() if name != _VARIABLE} | variables
    try:
        ended = subprocess.run(
            words, env=environment, input="", capture_output=True, text=True, timeout=_CUDA_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"CUDA did not list them within {_CUDA_TIMEOUT_S} s") from None
    if ended.returncode:
        said = ended.stderr.strip().rpartition("\n")[2] or f"status {ended.returncode}"
        raise OSError(f"CUDA could not list them ({said})")
    return ended.stdout.split()


def find_gpus() -> list[ClassAd]:
    """Whole cards and MIG slices; only those that CUDA_VISIBLE_DEVICES allows, if it is set.

    For whatever is left out because of a fault, the list has an ad with only a `Fault`, which says so.
    Raises OSError if the driver itself is at fault.
    """
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        return []
    nvml = importlib.import_module("pynvml")
    try:
        nvml.nvmlInit()
        try:
            cards = _Reader(nvml).cards()
        finally:
            with contextlib.suppress(nvml.NVMLError):
                nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        raise OSError(f"NVML says: {error}") from None
    gpus, faults = visible(cards, os.environ)
    return gpus + [ClassAd({"Fault": fault}) for fault in faults]


class _Reader:
    def __init__(self, nvml: Any) -> None:
        self._nvml = nvml
        self._driver: dict[str, object] = {}
        with contextlib.suppress(nvml.NVMLError):
            version = nvml.nvmlSystemGetCudaDriverVersion()
            as_written = float(f"{version // 1000}.{version % 1000 // 10}")
            self._driver = {"MaxSupportedVersion": version, "DriverVersion": as_written}

    def cards(self) -> list[Card]:
        """In NVML's order, without those that this process may not use, which CUDA does not count either."""
        nvml, cards = self._nvml, []
        for index in range(nvml.nvmlDeviceGetCount()):
            card = Card()
            try:
                self._read(card, nvml.nvmlDeviceGetHandleByIndex(index), index)
            except nvml.NVMLError as error:
                if error.value == nvml.NVML_ERROR_NO_PERMISSION:
                    continue
                card.gpus, card.faults = [], [_fault(f"GPU {index}", error)]
            cards.append(card)
        return cards

    def _read(self, card: Card, device: object, index: int) -> None:
        nvml = self._nvml
        card.uuid = nvml.nvmlDeviceGetUUID(device)
        mig_modes = self._optional(nvml.nvmlDeviceGetMigMode, device)
        whole = ClassAd({"Id": card.uuid[:12], "DeviceUuid": card.uuid.removeprefix("GPU-"), **self._driver})
        if capability := self._optional(nvml.nvmlDeviceGetCudaComputeCapability, device):
            whole["Capability"] = capability[0] + capability[1] / 10
        if not mig_modes or mig_modes[0] != nvml.NVML_DEVICE_MIG_ENABLE:
            card.gpus = [self._described(whole, device)]
            return
        # CUDA cannot use the card itself, and NVML may refuse to describe it.
        for place in range(nvml.nvmlDeviceGetMaxMigDeviceCount(device)):
            try:
                part = nvml.nvmlDeviceGetMigDeviceHandleByIndex(device, place)
                uuid = nvml.nvmlDeviceGetUUID(part)  # As in HTCondor, it is not shortened: CUDA needs it all.
                card.gpus.append(self._described(ClassAd({**whole, "Id": uuid, "DeviceUuid": uuid}), part))
            except nvml.NVMLError as error:
                if error.value not in (nvml.NVML_ERROR_NOT_FOUND, nvml.NVML_ERROR_NO_PERMISSION):
                    card.faults.append(_fault(f"MIG slice {place} of GPU {index}", error))
        if not card.gpus and not card.faults:
            card.faults.append(
                f"GPU {index} is not offered: it is in MIG mode, and has no slice that can be used. "
                "Make some with `nvidia-smi mig`, or turn that mode off; then restart the startd"
            )

    def _described(self, gpu: ClassAd, device: object) -> ClassAd:
        if name := self._optional(self._nvml.nvmlDeviceGetName, device):
            gpu["DeviceName"] = name
        if memory := self._optional(self._nvml.nvmlDeviceGetMemoryInfo, device):
            gpu["GlobalMemoryMb"] = memory.total >> 20
        return gpu

    def _optional(self, ask: Callable[[object], Any], device: object) -> Any:
        """None for what a sound card or driver cannot tell, as a card with no memory of its own does."""
        nvml = self._nvml
        try:
            return ask(device)
        except UnicodeDecodeError:
            return None
        except nvml.NVMLError as error:
            if error.value in (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND):
                return None
            raise


def _fault(device: str, error: Exception) -> str:
    return f"{device} is not offered: NVML says: {error}. See `nvidia-smi`, mend it, and restart the startd"
