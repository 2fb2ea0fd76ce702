import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from napari_mmreg import InputError
from napari_mmreg.workflows import open_data


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that stands in for the sample's host, on loopback."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(open_data, "_URL", f"http://127.0.0.1:{server.server_port}/{{person}}{{contrast}}")
        monkeypatch.setitem(open_data._SHA256, ("07", "T1"), hashlib.sha256(b"scan").hexdigest())
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        yield tmp_path
        server.shutdown()


def test_the_sample_is_downloaded_once(served):
    (served / "07T1").write_bytes(b"scan")
    first = open_data.fetch_sample("07", "T1")
    (served / "07T1").unlink()
    assert open_data.fetch_sample("07", "T1") == first and first.read_bytes() == b"scan"


def test_a_missing_or_altered_download_is_refused_and_not_kept(served):
    with pytest.raises(InputError, match="could not be downloaded"):
        open_data.fetch_sample("07", "T1")
    (served / "07T1").write_bytes(b"other")
    with pytest.raises(InputError, match="checksum"):
        open_data.fetch_sample("07", "T1")
    assert not list((served / "cache").iterdir())
