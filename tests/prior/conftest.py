import anndata as ad
import h5py
import pandas as pd
import pytest

from networkvi import prior


@pytest.fixture(scope="session")
def go():
    return prior.gene_ontology()


@pytest.fixture(scope="session")
def mouse_go(shared):
    return prior.read_go(shared / "priors/go-basic.obo.gz", shared / "priors/mgi.derived.gaf.gz")


@pytest.fixture(scope="session")
def real_var(shared):
    """Reads the `var` of a real data set, or of one of its modalities."""

    def read(name, modality=None):
        with h5py.File(shared / "cells" / name) as file:
            return ad.io.read_elem(file[f"mod/{modality}/var" if modality else "var"])

    return read


@pytest.fixture(scope="session")
def var():
    """Makes a `var` from names and columns."""
    return lambda names, **columns: pd.DataFrame(columns, index=list(names))


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, and returns its path."""

    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="session")
def edges_of():
    """The edges of a prior or wiring, with genes by name and terms by ID."""

    def edges(source):
        graph = source.to_networkx()
        return {
            (graph.nodes[a]["name"] if graph.nodes[a]["kind"] == "gene" else a, b) for a, b in graph.edges
        }

    return edges


@pytest.fixture(scope="session")
def flat():
    """Makes a prior of one term that holds the given genes."""

    def make(genes, organism=""):
        table = pd.DataFrame({"term": "all", "gene": list(genes)})
        return prior.from_edges(table, min_genes=1, organism=organism)

    return make


@pytest.fixture(scope="session")
def obo_text():
    return """format-version: 1.2
data-version: releases/2020-01-01

[Term]
id: GO:1
name: root
namespace: biological_process

[Term]
id: GO:2
name: defence\\, early
namespace: biological_process
alt_id: GO:20
is_a: GO:1 ! root

[Term]
id: GO:3
name: sensing
namespace: biological_process
relationship: part_of GO:2 ! defence
relationship: regulates GO:4 ! growth

[Term]
id: GO:4
name: growth
namespace: biological_process
is_a: GO:1 {source="x"} ! root

[Term]
id: GO:5
name: binding
namespace: molecular_function

[Term]
id: GO:6
name: obsolete, replaced
namespace: biological_process
is_obsolete: true
replaced_by: GO:4

[Term]
id: GO:7
name: obsolete, gone
namespace: biological_process
is_obsolete: true

[Typedef]
id: part_of
is_a: overlaps
"""


@pytest.fixture
def obo(write, obo_text):
    return write("go.obo", obo_text)


@pytest.fixture(scope="session")
def gaf_row():
    def row(id_, symbol, term, qualifier="", evidence="IDA", taxon=9606, n_columns=17):
        cells = ["DB", id_, symbol, qualifier, term, "PMID:1", evidence, "", "P", "", "", "protein"]
        return "\t".join([*cells, f"taxon:{taxon}", "20200101", "DB", "", ""][:n_columns]) + "\n"

    return row
