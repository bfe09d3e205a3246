import gzip
import io
import tarfile
from contextlib import ExitStack
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from networkvi import NETWORKVI, datasets
from networkvi.cli import _input
from networkvi.cli._features import survey
from networkvi.cli._options import Options
from networkvi.cli._prior import read_prior
from networkvi.data._layout import Setup
from networkvi.data._tables import find_tables

COUNTS = np.array([[1, 0, 2], [0, 3, 4]])
MULTIOME = [
    "ENSG1\tNA\tGene Expression\tchr1\t5\t6",
    "ENSG2\tMT\tGene Expression\t\t\t",
    "chr1:1-9\tchr1:1-9\tPeaks\tchr1\t1\t9",
]


def read(path):
    with ExitStack() as stack:
        return _input.open_input(Options(Path(), path), stack).data


def mtx_folder(folder, name, lines, *, prefix="", zipped=False):
    scipy.io.mmwrite(matrix := io.BytesIO(), sp.coo_matrix(COUNTS.T))
    files = {
        "matrix.mtx": matrix.getvalue(),
        "barcodes.tsv": b"AA-1\nCC-1\n",
        name: "\n".join(lines).encode(),
    }
    folder.mkdir(exist_ok=True)
    for file, content in files.items():
        (folder / f"{prefix}{file}{'.gz' * zipped}").write_bytes(
            gzip.compress(content) if zipped else content
        )
    return folder


@pytest.mark.parametrize(
    ("name", "lines", "options", "features"),
    [
        ("genes.tsv", ["E1\tA", "E2\tB", "E3\tA"], {}, ["A", "B", "A-1"]),
        ("genes.tsv", ["\ufeffE1\tA\r", "E2\tB\r", "E3\tC\r", "\t\r"], {}, ["A", "B", "C"]),
        ("features.tsv", ["A\t", "B\t", "C\t"], {"prefix": "GSM1_", "zipped": True}, ["A", "B", "C"]),
        ("features.tsv", ["E1\tA\tPeaks", "E2\tB\tPeaks\tchr1\t1\t9", "E3\tC\tPeaks"], {}, ["A", "B", "C"]),
        ("peaks.bed", ["chr1\t1\t5", "chr1\t7\t9", "chr2\t1\t4"], {}, ["chr1:1-5", "chr1:7-9", "chr2:1-4"]),
    ],
)
def test_mtx_folders(tmp_path, name, lines, options, features):
    adata = read(mtx_folder(tmp_path, name, lines, **options))
    assert (list(adata.obs_names), list(adata.var_names)) == (["AA-1", "CC-1"], features)
    assert_array_equal(adata.X.toarray(), COUNTS)


def test_multiome_archive_is_split_by_modality(tmp_path):
    with tarfile.open(tmp_path / "in.tar.gz", "w:gz") as archive:
        archive.add(mtx_folder(tmp_path / "matrix", "features.tsv", MULTIOME, zipped=True), "outs/matrix")
    mdata = read(tmp_path / "in.tar.gz")
    assert mdata["rna"].to_df().to_dict("list") == {"NA": [1, 0], "MT": [0, 3]}
    assert mdata["rna"].var["interval"].iloc[0] == "chr1:5-6"
    assert mdata["atac"].to_df().to_dict("list") == {"chr1:1-9": [2, 4]}


def test_files_of_different_runs_are_refused(refusal, tmp_path):
    folder = mtx_folder(tmp_path / "matrix", "features.tsv", MULTIOME[:2])
    assert "features.tsv has 2 rows, but the matrix has 3" in refusal(folder)
    assert "an ID, a name and a type" in refusal(mtx_folder(folder, "features.tsv", ["A\tPeaks\tE1"] * 3))
    assert "'E1,A': separate its columns" in refusal(mtx_folder(folder, "features.tsv", ["E1,A"] * 3))
    assert "row 2: a field is missing" in refusal(mtx_folder(folder, "features.tsv", ["E\tA", "F", "G\tC"]))
    assert "has several" in refusal(mtx_folder(folder, "genes.tsv", MULTIOME))


@pytest.mark.parametrize("types", [["Gene Expression", "Peaks"], ["Peaks", "Peaks"]])
def test_peaks_in_a_10x_file_reach_terms(run, out, tmp_path, types):
    genes = list(datasets.ifnb().var_names[:40])
    peaks = [f"chr1:{start}-{start + 500}" for start in range(1_000_000, 5_000_000, 100_000)]
    names = (genes if types[0] != "Peaks" else [peak.replace("chr1", "chr2") for peak in peaks]) + peaks
    counts = sp.csr_matrix(np.random.default_rng(0).poisson(0.5, (60, 80)))
    with h5py.File(tmp_path / "in.h5", "w") as file:
        arrays = {"data": counts.data.astype("i4"), "indices": counts.indices, "indptr": counts.indptr}
        texts = {"barcodes": [f"c{i}" for i in range(60)], "features/feature_type": np.repeat(types, 40)}
        texts |= {"features/id": names, "features/name": names, "features/genome": ["GRCh38"] * 80}
        arrays |= {key: np.array(value, dtype="S") for key, value in texts.items()} | {"shape": [80, 60]}
        for key, value in arrays.items():
            file[f"matrix/{key}"] = value
    rows = ["\t".join([peak, gene]) for peak, gene in zip(peaks, genes, strict=True)]
    (tmp_path / "links.tsv").write_text("\n".join(["peak\tgene", *rows]))
    (tmp_path / "sets.gmt").write_text("\t".join(["first", "", *genes[:20]]))
    files = "--peak-annotation", tmp_path / "links.tsv", "--prior", tmp_path / "sets.gmt"
    assert run(tmp_path / "in.h5", *files) == 0
    assert anndata.read_h5ad(out / "terms_atac.h5ad").var["n_genes"].to_dict() == {"first": 20}
    assert (out / "terms_rna.h5ad").exists() == (types[0] != "Peaks")


def test_mtx_folder_and_h5_of_one_run_agree_with_scanpy(shared):
    folder = shared / "formats/tenx/v3_chr21/filtered_feature_bc_matrix"
    expected = sc.read_10x_mtx(folder)
    for adata in (read(folder), read(folder.with_suffix(".h5"))):
        pd.testing.assert_frame_equal(adata.to_df(), expected.to_df(), check_dtype=False)
        assert list(adata.var["gene_ids"]) == list(expected.var["gene_ids"])


@pytest.mark.parametrize(
    ("name", "n_cells", "modalities"),
    [
        ("pbmc1k_citeseq/1K_pbmc_citeseq.h5", 892, ["rna", "protein"]),
        ("citeseq_cut/filtered_feature_bc_matrix.tar.gz", 1024, ["rna", "protein"]),
        ("v3_chr21/filtered_feature_bc_matrix", 1107, ["rna"]),
    ],
)
def test_real_10x_files_run(run, shared, out, name, n_cells, modalities):
    assert run(shared / "formats/tenx" / name, "--n-genes", 200) == 0
    assert list(NETWORKVI.load(out / "model").prior) == modalities
    for modality in modalities:
        assert anndata.read_h5ad(out / f"terms_{modality}.h5ad").n_obs == n_cells


@pytest.mark.parametrize(
    ("name", "counted"),
    [
        ("v1_chr21/filtered_gene_bc_matrices_h5.h5", "12 of 12"),
        ("multiome_cut/10k_pbmc_ATACv2_f_bc_ex.h5", "1 of 10"),
        ("multiome_cut/pbmc_granulocyte_ff_bc_ex.h5", "2 of 10"),
    ],
)
def test_real_10x_files_with_too_few_cells_say_so(refusal, shared, name, counted):
    assert f"Too few cells to train on: {counted} have counts" in refusal(shared / "formats/tenx" / name)


def test_a_large_file_stays_on_disk(adata, tmp_path, monkeypatch):
    monkeypatch.setattr(_input, "_MAX_IN_MEMORY", 1000)
    adata.layers["counts"] = adata.X.toarray()
    adata.write_h5ad(tmp_path / "in.h5ad")
    with ExitStack() as stack:
        data = _input.open_input(Options(Path(), tmp_path / "in.h5ad"), stack).data
        assert isinstance(data.X, anndata.abc.CSRDataset) and isinstance(data.layers["counts"], h5py.Dataset)


@pytest.mark.parametrize("batch_key", [None, "condition"])
def test_variable_genes_are_scanpys(batch_key):
    adata = datasets.ifnb()[:, :2500].copy()
    batches = adata.obs[batch_key].cat.codes.to_numpy(int) if batch_key else np.zeros(adata.n_obs, dtype=int)
    keep = survey(find_tables(adata, Setup())["rna"], "rna", batches, 300, allow_fractions=False).keep
    adata.X = adata.X.toarray()  # Sparse input would make scanpy compile its kernels.
    sc.pp.highly_variable_genes(adata, flavor="seurat_v3_paper", n_top_genes=300, batch_key=batch_key)
    # Ties at the border may fall either way.
    assert keep.sum() == 300 and (keep & adata.var["highly_variable"]).sum() >= 297


def test_the_commonest_peaks_are_kept():
    adata = anndata.AnnData(np.array([[9, 1, 0, 1], [0, 1, 0, 1], [0, 0, 0, 1]], dtype=np.float32))
    found = survey(
        find_tables(adata, Setup())["rna"], "atac", np.zeros(3, dtype=int), 2, allow_fractions=False
    )
    assert list(found.keep) == [False, True, False, True]


def test_prior_files_are_told_apart_by_name_in_any_order(tmp_path):
    files = {
        "go.obo": "format-version: 1.2\n\n[Term]\nid: GO:0008150\nname: all\nnamespace: biological_process\n",
        "mgi.gaf": "!gaf-version: 2.1\nMGI\tMGI:1\tXkr4\t\tGO:0008150\tPMID:1\tIDA\t\tP\t\t\tprotein"
        "\ttaxon:10090\t20200101\tMGI\t\t\n",
        "sets.gmt": "Low\tR-HSA-2\tA\tB\n",
        "Relation.txt": "R-HSA-1\tR-HSA-2\n",
        "names.txt": "R-HSA-1\tHigh\tHomo sapiens\n",
        "edges.csv": "term,gene\nmine,A\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def terms(*names):
        graph = read_prior(Options(Path(), prior=[tmp_path / name for name in names]))["prior"].to_networkx()
        return {about["name"] for _, about in graph.nodes(data=True) if about["kind"] == "term"}

    assert terms("mgi.gaf", "go.obo") == {"all"}
    assert terms("names.txt", "sets.gmt", "Relation.txt") == {"Low", "High"}
    assert terms("edges.csv") == {"mine"}
    with pytest.raises(ValueError, match="It was given go.obo"):
        terms("go.obo")
