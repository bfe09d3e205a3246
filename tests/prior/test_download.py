import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from networkvi.prior import gene_ontology

OBO, GAF = "/2024-01-17/ontology/go-basic.obo", "/2024-01-17/annotations/goa_human.gaf.gz"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if len(self.server.asked) <= self.server.n_busy:
            return self.send_error(503)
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
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.cut, server.n_busy = [], set(), 0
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


def test_a_busy_server_is_asked_again(server, fetch):
    server.n_busy = 2
    assert fetch().n_genes == 1
    assert server.asked == [OBO, OBO, OBO, GAF]


def test_files_in_the_cache_are_used_and_never_deleted(server, tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.HTTPDownloader.__call__", lambda *_: pytest.fail("asked for a download"))
    (folder := tmp_path / "go-2024-01-17").mkdir()
    (folder / "go-basic.obo").write_bytes(server.files[OBO])
    (folder / "human.gaf.gz").write_bytes(server.files[GAF])
    assert gene_ontology(release="2024-01-17", cache_dir=tmp_path).n_genes == 1
    (folder / "go-basic.obo").write_text("damaged")
    with pytest.raises(ValueError, match="go-basic.obo.*Delete it"):
        gene_ontology(release="2024-01-17", cache_dir=tmp_path)
    assert cached(tmp_path) == ["go-basic.obo", "human.gaf.gz"]


def test_a_wrong_release_is_named(server, fetch):
    with pytest.raises(ValueError, match="pass a date"):
        fetch(release="latest")
    assert server.asked == []
    with pytest.raises(OSError, match="1999-01-01.*404.*Save it yourself"):
        fetch(release="1999-01-01")


def test_a_release_since_the_renaming_is_asked_for_the_new_name_first(server, fetch):
    asked = ["/2026-06-19/ontology/go-basic.obo", "/2026-06-19/annotations/gaf/HUMAN-uniprot.gaf.gz"]
    server.files = dict(zip(asked, server.files.values(), strict=True))
    assert fetch(release="2026-06-19").n_genes == 1 and server.asked == asked
