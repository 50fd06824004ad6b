"""A loopback Hub, at which this process and its children are pointed."""

import socket

import datasets
import huggingface_hub
import pytest
from hub_stand_in import Hub


def loopback_only(host, *more, look_up=socket.getaddrinfo, **options):
    assert host == "127.0.0.1"
    return look_up(host, *more, **options)


@pytest.fixture(name="hub")
def hub_fixture(tmp_path, monkeypatch):
    hub = Hub()
    with hub.served(tmp_path / "hf") as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        # This process has read its environment already.
        settings = {
            "ENDPOINT": hub.address,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": environment["HF_HUB_CACHE"],
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", hub.address)
        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        yield hub
