"""Build hook: bundle the page and put it in the wheel, beside the Flask app."""

import shutil
import subprocess
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilderConfig


class PageBuildHook(BuildHookInterface[WheelBuilderConfig]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # serves the checkout's own bundle, which `make` keeps fresh
            return
        npm = shutil.which("npm")
        if npm is None:
            raise RuntimeError("Building Axiscope's page needs Node.js 20 or newer, and npm is not on PATH.")
        subprocess.run([npm, "ci", "--include=dev"], cwd=self.root, check=True)
        subprocess.run([npm, "run", "build"], cwd=self.root, check=True)
        for folder in ("static/dist", "templates"):
            build_data["force_include"][folder] = f"axiscope_web/{folder}"
