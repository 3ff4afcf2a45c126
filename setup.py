"""The one thing that pyproject.toml cannot say: the packages found in solver/, and rules/ among them."""

from setuptools import find_packages, setup

setup(packages=[*find_packages("solver"), "ordain.rules"])
