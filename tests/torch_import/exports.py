"""The files that `record.py` wrote, and changed copies of them."""

import json
import zipfile
from pathlib import Path

import numpy as np

import axiscope

FOLDER = Path(__file__).parent / "exports"


def plan_of(name, **request):
    return axiscope.plan(
        {"program": {"path": str(name if isinstance(name, Path) else FOLDER / f"{name}.pt2")}, **request}
    )


def recorded(name, kind):
    arrays = np.load(FOLDER / f"{name.partition('.')[0]}.npz")
    return {key.removeprefix(f"{kind}:"): arrays[key] for key in arrays if key.startswith(f"{kind}:")}


def members_of(name):
    with zipfile.ZipFile(FOLDER / f"{name}.pt2") as archive:
        return {member.partition("/")[2]: archive.read(member) for member in archive.namelist()}


def written(path, members, root="model", compression=zipfile.ZIP_STORED):
    """By default as PyTorch writes it."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, content in members.items():
            archive.writestr(f"{root}/{member}", content)
    return path


def edited(name, member, change):
    members = members_of(name)
    change(document := json.loads(members[member]))
    return members | {member: json.dumps(document)}
