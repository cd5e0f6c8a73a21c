"""Puts in the wheel what a checkout keeps beside the package: settings, experiments and the paper's numbers."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

CARRIED = {"settings.ini": ".", "nbs/[12][0-9]_*.ipynb": "notebooks", "data/reported/*": "reported"}


class BuildWithData(build_py):
    def run(self) -> None:
        super().run()
        for pattern, folder in CARRIED.items():
            target = Path(self.build_lib, "vista", folder)
            target.mkdir(parents=True, exist_ok=True)
            for file in Path().glob(pattern):
                shutil.copy(file, target)


setup(cmdclass={"build_py": BuildWithData})
