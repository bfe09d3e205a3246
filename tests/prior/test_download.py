import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from networkvi.prior import gene_ontology

OBO, GAF = "/2024-01-17/ontology/go-basic.obo", "/2024-01-17/annotations/goa_human.gaf.gz"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        body = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.path in self.server.cut else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, obo_text, gaf_row):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.cut = [], set()
        server.files = {OBO: obo_text.encode(), GAF: gzip.compress(gaf_row("P01730", "CD4", "GO:3").encode())}
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def fetch(server, tmp_path):
    def fetch(organism="human", release="2024-01-17"):
        return gene_ontology(
            organism, release, cache_dir=tmp_path, url=f"http://127.0.0.1:{server.server_port}"
        )

    return fetch


def cached(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_a_release_is_downloaded_once(server, fetch, edges_of, tmp_path):
    first, second = fetch(), fetch()
    assert server.asked == [OBO, GAF]
    assert cached(tmp_path) == ["go-basic.obo", "human.gaf.gz"]
    assert ("CD4", "GO:3") in edges_of(first) == edges_of(second)
    assert first.release == "2024-01-17"


@pytest.mark.parametrize("name", ["mgi.gaf.gz", "gaf/MOUSE-mod.gaf.gz"])
def test_mouse_annotations_are_found_under_either_name(server, fetch, gaf_row, edges_of, name):
    row = gaf_row("MGI:1", "Cd4", "GO:4", taxon=10090)
    server.files[f"/2024-01-17/annotations/{name}"] = gzip.compress(row.encode())
    prior = fetch("mouse")
    assert prior.organism == "mouse"
    assert ("Cd4", "GO:4") in edges_of(prior)


@pytest.mark.parametrize(("path", "left"), [(OBO, []), (GAF, ["go-basic.obo"])])
def test_an_interrupted_download_leaves_nothing_and_is_tried_again(server, fetch, tmp_path, path, left):
    server.cut = {path}
    with pytest.raises(OSError, match=f"Could not download .*{path}"):
        fetch()
    assert cached(tmp_path) == left
    server.cut = set()
    assert fetch().n_genes == 1


@pytest.mark.parametrize(
    "body", [b"<html>Sign in</html>", b'{"error": "busy"}', b"[Term]\nid: GO:2\nis_a: GO"]
)
def test_what_is_not_an_ontology_is_not_cached(server, fetch, tmp_path, body):
    server.files[OBO] = body
    with pytest.raises(OSError, match="Could not download"):
        fetch()
    assert cached(tmp_path) == []


def test_a_download_has_its_name_only_once_it_is_whole(fetch, tmp_path, monkeypatch):
    seen = []

    def interrupt(path):
        seen.extend(cached(tmp_path))
        raise KeyboardInterrupt

    monkeypatch.setattr("networkvi.prior._download.read_obo", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fetch()
    assert len(seen) == 1
    assert "go-basic.obo" not in seen
    assert cached(tmp_path) == []


def test_a_wrong_release_is_named(server, fetch):
    with pytest.raises(ValueError, match="pass a date"):
        fetch(release="latest")
    assert server.asked == []
    with pytest.raises(OSError, match="1999-01-01.*404.*read_go"):
        fetch(release="1999-01-01")
