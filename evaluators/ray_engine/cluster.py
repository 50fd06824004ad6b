"""Joining a Ray cluster, or starting a private one on this machine."""

import logging
import os
from typing import Any
from unittest.mock import patch

from vlm_conflict_bench._extras import require
from vlm_conflict_bench.errors import VcbError, first_line


def connect(address: str | None) -> tuple[Any, bool]:
    """The `ray` module, connected, and whether this call made the connection."""
    require("--replicas", "ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address is None:
        # Read when Ray is imported. Without it, Ray turns 127.0.0.1 into the machine's outside address.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    if ray.is_initialized():
        return ray, False
    if address is not None:
        try:
            ray.init(address, logging_level=logging.WARNING)
        except (ConnectionError, ValueError) as error:
            raise VcbError(f"No Ray cluster answers at {address}: {first_line(error)}") from error
        return ray, True
    # With the dashboard and usage reports off, Ray still starts their process, which asks cloud metadata
    # addresses where it is running. Nothing here needs that process.
    with patch("ray._private.services.start_api_server", return_value=("", None)):
        ray.init(
            "local", include_dashboard=False, _node_ip_address="127.0.0.1", logging_level=logging.WARNING
        )
    return ray, True
