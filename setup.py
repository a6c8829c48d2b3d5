import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
VERSION = re.search(r'^VERSION = "(.+)"$', (ROOT / "fakekernels" / "versions.py").read_text(), re.MULTILINE)[1]

setup(
    name="fakekernels",
    version=VERSION,
    description="Stride-correct fake kernels for PyTorch, and a checker that holds them against the real ones",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.10",
    packages=find_packages(include=["fakekernels", "fakekernels.*"]),
    py_modules=["pytest_fakekernels"],
    package_data={
        "fakekernels": [
            *("py.typed", "fake_incorrect.tsv", "kernels/*.txt", "check/upstream/*.tsv", "evidence/*.tsv"),
            *(
                "dry_cuda/standins/*.*",
                "dry_cuda/standins/loader/*",
                "startup/site/*.py",
                "hooks/workarounds/mending/*.h",
            ),
        ]
    },
    # PyTorch's OpInfo samples import numpy and expecttest.
    install_requires=["torch>=2.11", "numpy", "expecttest", "rich>=13"],
    extras_require={
        "test": ["pytest>=8", "pytest-xdist", "hypothesis", "transformers"],
        "lint": ["ruff==0.17.8", "mypy==2.5.0"],
    },
    entry_points={
        "console_scripts": ["fakekernels = fakekernels.cli:main"],
        "pytest11": ["fakekernels = pytest_fakekernels"],
    },
)
