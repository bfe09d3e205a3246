"""Files of other tools, and several at once. Most are taken as far as the untrained model."""

import tarfile
from contextlib import ExitStack

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from mudata import MuData
from numpy.testing import assert_allclose, assert_array_equal

from networkvi import NETWORKVI, datasets
from networkvi.cli._input import open_input
from networkvi.cli._options import parse
from networkvi.cli._prepare import prepare

COUNTS = np.arange(12).reshape(3, 4)
CELLS, GENES = ["AA-1", "CC-1", "NA"], ["CD4", "LYZ", "MX1", "ISG15"]
FRAME = pd.DataFrame(COUNTS, CELLS, GENES)


def options(*arguments):
    return parse(["run", "--out", "unused", *map(str, arguments)])


def read(*arguments):
    with ExitStack() as stack:
        return open_input(options(*arguments), stack)


def assert_read(*arguments):
    assert read(*arguments).data.to_df().to_dict() == FRAME.to_dict()


def write_mtx(folder, names=("matrix.mtx", "barcodes.tsv", "genes.tsv"), counts=COUNTS.T, heads=("", "")):
    folder.mkdir(exist_ok=True, parents=True)
    scipy.io.mmwrite(folder / names[0], sp.coo_matrix(counts))
    for name, head, lines in zip(names[1:], heads, (CELLS, GENES), strict=True):
        (folder / name).write_text(head + "\n".join(lines))
    return folder


def write_h5(path, names=GENES, kinds=("Gene Expression",) * 4):
    path.parent.mkdir(exist_ok=True, parents=True)
    counts = sp.csr_matrix(COUNTS, dtype="i4")
    texts = {"barcodes": CELLS, "features/feature_type": kinds, "features/genome": ["GRCh38"] * 4}
    with h5py.File(path, "w") as file:
        for key, value in (texts | {"features/id": GENES, "features/name": names}).items():
            file[f"matrix/{key}"] = np.array(value, dtype="S")
        for key in ("data", "indices", "indptr"):
            file[f"matrix/{key}"] = getattr(counts, key)
        file["matrix/shape"] = [4, 3]
    return path


def test_folders_of_kb_parse_and_cell_ranger(tmp_path):
    kb = "cells_x_genes.mtx", "cells_x_genes.barcodes.txt", "cells_x_genes.genes.txt"
    parse_names = "count_matrix.mtx", "cell_metadata.csv", "all_genes.csv"
    assert_read(write_mtx(tmp_path / "kb", kb, COUNTS))
    assert_read(write_mtx(tmp_path / "renamed", counts=COUNTS) / "matrix.mtx")
    assert_read(write_mtx(tmp_path / "parse", parse_names, COUNTS, ("bc_wells\n", "gene_name\n")))
    for name in ("filtered", "raw"):
        write_h5(tmp_path / f"outs/{name}_feature_bc_matrix.h5")
    h5py.File(tmp_path / "outs/molecule_info.h5", "w").close()
    assert_read(tmp_path / "outs")


def test_text_tables_and_loom(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv.gz")
    assert_read(tmp_path / "a.csv.gz")
    FRAME.T.to_csv(tmp_path / "r.txt", sep=" ", index_label=False, quoting=2)
    with pytest.warns(UserWarning, match="read transposed"):
        assert_read(tmp_path / "r.txt")
    with h5py.File(tmp_path / "a.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = COUNTS.T, 0 * COUNTS.T
        file["row_attrs/Gene"], file["col_attrs/CellID"] = np.array(GENES, "S"), np.array(CELLS, "S")
    assert_read(tmp_path / "a.loom")
    FRAME.to_csv(tmp_path / "a.csv", lineterminator=",\n")
    assert_read(tmp_path / "a.csv")
    FRAME.assign(Total=COUNTS.sum(1)).to_csv(tmp_path / "a.csv")
    with pytest.raises(ValueError, match="'Total' is the total of the others"):
        read(tmp_path / "a.csv")
    FRAME.to_csv(tmp_path / "a.csv", sep=";")
    with pytest.raises(ValueError, match="separated by commas"):
        read(tmp_path / "a.csv")


def test_a_transposed_file_names_the_flag_that_reads_it(tmp_path):
    anndata.AnnData(FRAME.T).write_h5ad(path := tmp_path / "a.h5ad")
    with pytest.raises(ValueError, match="'CD4' as its rows.*pass --transpose"):
        read(path)
    assert_read(path, "--transpose")


def test_several_samples_are_joined(tmp_path):
    for name, factor in (("GSM1_a", 1), ("GSM2_b", 2)):
        write_mtx(
            tmp_path / "GSE", (f"{name}_matrix.mtx", f"{name}_barcodes.tsv", "genes.tsv"), factor * COUNTS.T
        )
    with tarfile.open(tmp_path / "GSE_RAW.tar", "w") as archive:
        archive.add(tmp_path / "GSE", ".")
    for path in ("GSE", "GSE_RAW.tar"):
        data = read(tmp_path / path).data
        assert data.obs["sample"]["NA_GSM2_b"] == "GSM2_b"
        assert_array_equal(data.X.toarray(), np.r_[COUNTS, 2 * COUNTS])

    # The second has a newer symbol, and an antibody in place of a gene.
    paths = [tmp_path / name / "outs/filtered_feature_bc_matrix.h5" for name in "ab"]
    write_h5(paths[0])
    write_h5(paths[1], ["NEW", *GENES[1:]], ["Gene Expression"] * 3 + ["Antibody Capture"])
    with pytest.warns(UserWarning, match="share 3 of their 4 rna features"):
        data = read(*paths).data
    assert list(data.obs["sample"]) == [*"aaabbb"] and list(data["rna"].var_names) == GENES[:3]
    assert data["protein"].to_df()["ISG15"].to_dict() == {"AA-1_b": 3, "CC-1_b": 7, "NA_b": 11}
    with pytest.raises(ValueError, match="given twice"):
        read(paths[0], paths[0])


def test_samples_run_as_batches(run, adata, gmt, out, tmp_path):
    adata[::2].write_h5ad(tmp_path / "x.h5ad")
    adata.obs["treated"] = adata.obs["state"] == "treated"
    adata[1::2].write_h5ad(tmp_path / "y.h5ad")
    assert run(tmp_path / "x.h5ad", tmp_path / "y.h5ad", "--groupby", "state", "--prior", gmt) == 0
    assert NETWORKVI.load(out / "model")._fitted.layout.categories == [["x", "y"]]


@pytest.mark.parametrize(("is_old", "stream"), [(False, []), (False, ["--stream"]), (True, ["--stream"])])
def test_a_converted_file_with_counts_in_raw_runs(run, adata, gmt, out, tmp_path, capsys, is_old, stream):
    adata.var["feature_type"] = ["snRNA", *["protein_coding"] * 119]
    adata.raw, counts = adata.copy(), adata.X
    adata = anndata.AnnData(counts.log1p()[:, :50], adata.obs, adata.var[:50], raw=adata.raw)
    adata.write_h5ad(path := tmp_path / "in.h5ad")
    with h5py.File(path, "r+") as file:  # as SeuratDisk writes it
        del file["raw/var"]
        file["raw/var/_index"] = np.array(adata.raw.var_names, dtype=h5py.string_dtype())
        if is_old:
            file.attrs.clear()
    assert run(path, *stream, "--groupby", "state", "--prior", gmt) == 0
    assert "those of adata.raw are used" in capsys.readouterr().out
    annotated = anndata.read_h5ad(out / "annotated.h5ad")
    assert annotated.raw.var["networkvi_feature"].sum() == 120 and (counts != annotated.raw.X).nnz == 0
    latent = NETWORKVI.load(out / "model", annotated).get_latent_representation()
    assert_allclose(annotated.obsm["X_networkvi"], latent, atol=1e-5)


def test_two_parts_that_look_alike_name_the_flag_that_tells_them_apart(refusal, adata, gmt, tmp_path):
    MuData({"rna": adata, "gex": adata[:, :30].copy()}).write(path := tmp_path / "in.h5mu")
    assert "--modalities rna=gex" in refusal(path, "--prior", gmt)
    given = options(path, "--prior", gmt, "--modalities", "rna=gex")
    assert len(prepare(read(path).data, given)[0].prior["rna"].features) == 30


def test_annotations_of_several_organisms_follow_the_data_or_the_flag(tmp_path):
    adata, ids = datasets.ifnb()[::30], [920, 4069, 4599, 9636]
    adata = adata[:, GENES].copy()
    (tmp_path / "go.obo").write_text("[Term]\nid: GO:1\nname: all\nnamespace: biological_process\n")
    rows = [f"{taxon}\t{id_}\tGO:1\tIDA\t-\n" for taxon, own in ((3702, [1]), (9606, ids)) for id_ in own]
    (tmp_path / "gene2go").write_text("".join(rows))
    adata.X = adata.X.toarray() + 1
    files = "in", "--prior", tmp_path / "go.obo", tmp_path / "gene2go"
    with pytest.warns(UserWarning, match="the human ones are used"):
        guessed = prepare(adata, options(*files))[0]
    stated = prepare(adata, options(*files, "--organism", "9606"))[0]
    assert set(guessed.prior["rna"].gene_names) == set(stated.prior["rna"].gene_names) == set(GENES)
