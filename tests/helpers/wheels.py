"""Builds and installs the checkout's wheel."""

import shutil
import subprocess
import sys

from support import REPOSITORY

# The dependencies come from this environment, so that nothing is downloaded.
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments], check=True)


def copy_checkout(folder):
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    return shutil.copytree(REPOSITORY, folder / "checkout", symlinks=True, ignore=litter)


def install_wheel(folder):
    """Return the wheel, and the folder that it is installed in. The copy that it was built from is gone."""
    pip("wheel", *OFFLINE, "--wheel-dir", folder, checkout := copy_checkout(folder))
    (wheel,) = folder.glob("*.whl")
    pip("install", *OFFLINE, "--target", folder / "site-packages", wheel)
    shutil.rmtree(checkout)
    return wheel, folder / "site-packages"
