"""Reads a cluster file, and checks it whole."""

import sys
from pathlib import Path

from volley.common import settings
from volley.common.errors import InputError
from volley.launch.config import config_files, ml_engine
from volley.launch.config.cluster import Cluster


def read(path: Path) -> Cluster:
    values = config_files.read(path, allows_lists=True)
    try:
        values, notices = ml_engine.translate(values)
        for notice in notices:
            print(f"{path.name}: {notice}", file=sys.stderr)
        return settings.build_nested(Cluster, values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
