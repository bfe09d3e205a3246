import gzip
import hashlib
import io
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from networkvi import datasets, prior
from networkvi.datasets import _sources


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if "cut" not in self.path:
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Length", "1000")
        self.end_headers()
        self.wfile.write(b"half")

    def log_message(self, *_):
        pass


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder served on loopback in place of every public home."""
    (served := tmp_path / "served").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(
        _sources, "HOMES", dict.fromkeys(_sources.HOMES, f"http://127.0.0.1:{server.server_port}")
    )
    monkeypatch.setattr(_sources, "CHECKSUMS", {})
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setattr("networkvi.prior._download._RETRIES", 0)
    monkeypatch.delenv("NETWORKVI_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield served
    server.shutdown()
    server.server_close()


def layout(mdata):
    return list(mdata.obs.columns), {name: list(part.obs.columns) for name, part in mdata.mod.items()}


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)


def test_example_is_small_credited_and_has_no_donors():
    adata = datasets.ifnb()
    assert Path(datasets.__file__).with_name("ifnb.h5ad").stat().st_size < 3e6
    assert list(adata.obs.columns) == ["condition", "cell_type"]
    assert adata.obs["condition"].value_counts().to_dict() == {"control": 1200, "stimulated": 1200}
    assert "Kang" in adata.uns["credit"]


def test_example_holds_the_counts_and_labels_of_its_source(shared):
    adata = datasets.ifnb()
    source = anndata.read_h5ad(shared / "cells/rna_kang2018_ifnb.h5ad")[adata.obs_names, adata.var_names]
    assert (source.X != adata.X).nnz == 0
    assert list(source.obs["cell_type"]) == list(adata.obs["cell_type"])


def test_cite_seq_from_a_folder_and_from_its_home_have_one_layout(shared, home):
    for run, genes in (("10k", ["A", "B", "C"]), ("5k", ["C", "A", "D"])):
        anndata.AnnData(
            np.array([[1, 2, 3], [4, 5, 6]], dtype=np.float32),
            pd.DataFrame({"n_genes": [3, 3]}, index=["AA-1", "CC-1"]),
            pd.DataFrame(index=genes),
            obsm={"protein_expression": np.array([[7, 8], [9, 0]])},
            uns={"protein_names": np.array(["P", "Q"])},
        ).write_h5ad(home / f"pbmc_{run}_protein_v3.h5ad")
    (home / "truth_10X10k.csv").write_text('"Barcode","trueType"\n"CC-1","B cells"\n"GG-1","NK cells"\n')
    public, local = datasets.pbmc_cite_seq(), datasets.pbmc_cite_seq(folder=shared)
    columns = ["batch", "cell_type"]
    assert layout(public) == layout(local) == (columns, {"rna": columns, "protein": columns})
    assert list(public.obs["cell_type"]) == ["unknown", "B cells", "unknown", "unknown"]
    assert local.obs["cell_type"]["10k_AAACCCAGTATCGAAA-1"] == "NK cells"
    assert public["rna"].to_df().loc["5k_CC-1"].to_dict() == {"A": 5, "C": 4}
    assert public["protein"].to_df().to_dict("index") == {
        "10k_AA-1": {"P": 7, "Q": 8},
        "10k_CC-1": {"P": 9, "Q": 0},
    }
    assert local.obs["batch"].value_counts().to_dict() == {"10k": 6855, "5k": 3994}
    assert (local["rna"].shape, local["protein"].shape) == ((10849, 4000), (6855, 14))


def test_multiome_from_its_home_pairs_cells_by_name(home):
    cells = ["09A_AA", "09B_CC", "09C_GG"]
    for assay, kind, names, order in (
        ("cDNA", "genes", ["Nan", "NA"], [0, 1, 2]),
        ("chromatin", "peaks", ["chr1:5-9", "chr2:1-4"], [2, 0, 1]),
    ):
        matrix = io.BytesIO()
        scipy.io.mmwrite(matrix, sp.coo_matrix(np.array([[1, 2, 3], [0, 5, 6]])[:, order]))
        for name, content in {
            "counts.mtx": matrix.getvalue(),
            "barcodes.tsv": "\n".join(np.array(cells)[order]).encode(),
            f"{kind}.tsv": "\n".join(names).encode(),
        }.items():
            (home / f"GSE126074_AdBrainCortex_SNAREseq_{assay}.{name}.gz").write_bytes(gzip.compress(content))
    mdata = datasets.mouse_cortex_multiome()
    assert layout(mdata) == (["batch"], {"rna": ["batch"], "atac": ["batch"]})
    assert list(mdata["rna"].var_names) == ["Nan", "NA"]
    assert_array_equal(mdata["atac"].to_df().loc[cells], [[1, 0], [2, 5], [3, 6]])


def test_mosaic_hides_a_modality_in_two_thirds_of_the_batches(shared, monkeypatch):
    monkeypatch.setenv("NETWORKVI_DATA", str(shared))
    mdata = datasets.mouse_cortex_multiome(mosaic=True)
    source = mudata.read_h5ad(shared / "cells/multiome_snare_mouse_cortex.h5mu", "atac")
    rna, atac = (set(part.obs["batch"]) for part in mdata.mod.values())
    assert layout(mdata) == (["batch"], {"rna": ["batch"], "atac": ["batch"]})
    assert (len(rna & atac), len(rna - atac), len(atac - rna)) == (4, 4, 4)
    assert mdata.obs["batch"].to_dict() == source.obs["batch"].to_dict()
    assert list(mdata["atac"].var_names) == list(source.var["interval"])
    assert (mdata["atac"].X != source[mdata["atac"].obs_names].X).nnz == 0


def test_mouse_priors_from_a_folder_wire_a_peak(tmp_path):
    (tmp_path / "priors").mkdir()
    genes = ["Rgs20", "Xkr4", "Sox17", "Rp1", "Oprk1"]
    files = {
        "go-basic.obo": "format-version: 1.2\n\n[Term]\nid: GO:0008150\n"
        "name: all\nnamespace: biological_process\n",
        "mgi.derived.gaf": "!gaf-version: 2.1\n"
        + "".join(
            f"MGI\tMGI:{i}\t{gene}\t\tGO:0008150\tPMID:1\tIDA\t\tP\t\t\t"
            "protein\ttaxon:10090\t20200101\tMGI\t\t\n"
            for i, gene in enumerate(genes)
        ),
        "mouse_GRCm38_mm10_ensembl90.tsv": "symbol\tchrom\tstart\tend\tstrand\n"
        + "".join(f"{gene}\t1\t{i + 1}000000\t{i + 1}050000\t+\n" for i, gene in enumerate(genes)),
    }
    for name, text in files.items():
        (tmp_path / f"priors/{name}.gz").write_bytes(gzip.compress(text.encode()))
    peaks = pd.DataFrame(index=[f"chr1:{i}000100-{i}000600" for i in range(1, 6)])
    table = datasets.mouse_genes(folder=tmp_path)
    wiring = prior.wire(peaks, "atac", datasets.mouse_go(folder=tmp_path), gene_table=table)
    assert (wiring.organism, list(wiring.matches["gene"])) == ("mouse", genes)


def test_human_priors_from_a_folder_wire_real_genes(shared):
    tads = datasets.gm12878_tads(folder=shared)
    human = prior.wire(datasets.ifnb().var[:2000], "rna", datasets.reactome(folder=shared), interactions=tads)
    assert "Interferon Signaling" in human.term_names
    assert len(human.pair_source) > 1000


def test_priors_from_their_homes(home):
    genes = ["ISG15", "HES4", "MX1", "OAS1", "IFIT1"]
    zipped(home / "ReactomePathways.gmt.zip", {"ReactomePathways.gmt": "\t".join(["Low", "R-HSA-2", *genes])})
    (home / "ReactomePathwaysRelation.txt").write_text("R-HSA-1\tR-HSA-2\n")
    (home / "ReactomePathways.txt").write_text("R-HSA-1\tHigh\tHomo sapiens\nR-HSA-2\tLow\tHomo sapiens\n")
    with pytest.raises(FileNotFoundError, match="discontinued.*read_tads.*3dgenome.hg38.TADs.zip"):
        datasets.gm12878_tads()
    (home.parent / "cache/3dgenome").mkdir(parents=True)
    zipped(
        home.parent / "cache/3dgenome/hg38.TADs.zip",
        {
            "hg38/A549_TADs.txt": "chr2\t1\t9\n",
            "hg38/GM12878_Rao_2014-raw_TADs.txt": "chr1\t760000\t1520000\n",
        },
    )
    wiring = prior.wire(
        pd.DataFrame(index=genes), "rna", datasets.reactome(), interactions=datasets.gm12878_tads()
    )
    assert (list(wiring.term_names), list(wiring.term_folded)) == (["Low"], ["R-HSA-1 High"])
    assert set(wiring.gene_names[wiring.pair_source]) == {"ISG15", "HES4"}


def test_a_download_is_cached(home):
    (home / "file").write_text("first")
    _sources.download("reactome", "file")
    (home / "file").unlink()
    assert _sources.download("reactome", "file").read_text() == "first"


@pytest.mark.parametrize("name", ["missing", "page", "cut"])
def test_a_failed_download_leaves_nothing_in_the_cache(home, name):
    (home / "page").write_text("<!DOCTYPE html><p>Sign in")
    with pytest.raises(OSError, match=f"Could not download .*{name}.*Save it yourself"):
        _sources.download("reactome", name, prior.read_gmt)
    assert not list((home.parent / "cache/reactome").iterdir())


def test_a_page_in_place_of_an_archive_is_not_kept(home):
    (home / "ReactomePathways.gmt.zip").write_text("<html>Sign in")
    with pytest.raises(OSError, match="Could not download .*not a zip file"):
        datasets.reactome()
    assert not list((home.parent / "cache/reactome").iterdir())


def test_a_download_must_have_its_checksum_and_a_users_own_copy_need_not(home):
    (home / "file").write_text("changed")
    _sources.CHECKSUMS["file"] = hashlib.sha256(b"right").hexdigest()
    with pytest.raises(OSError, match="SHA256 hash.*does not match(?s:.)*Save it yourself"):
        _sources.download("totalvi", "file")
    (home / "file").write_text("right")
    (path := _sources.download("totalvi", "file")).write_text("mine")
    assert _sources.download("totalvi", "file") == path and path.read_text() == "mine"


def test_a_named_folder_is_never_passed_over(tmp_path):
    with pytest.raises(FileNotFoundError, match="cite_pbmc10k.h5mu: put it there, or leave out folder="):
        datasets.pbmc_cite_seq(folder=tmp_path)
