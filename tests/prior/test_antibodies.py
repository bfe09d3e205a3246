import pytest

from networkvi.prior import wire

CD3 = "CD3D CD3E CD3G"
TARGETS = {
    "CD8a": "CD8A",
    "CD45RA": "PTPRC",
    "CD45RO": "PTPRC",
    "PD-1": "PDCD1",
    "HLA-DR": "HLA-DRA HLA-DRB1",
    "hla.dr": "HLA-DRA HLA-DRB1",
    "CD3_TotalSeqB": CD3,
    "CD4-GAGGTTAGTGATGGA": "CD4",
    "cd56": "NCAM1",
    "Hu.CD3_UCHT1": CD3,
    "ADT_CD14": "CD14",
    "CD279 (PD-1)": "PDCD1",
    "TCRγδ": "TRDC TRGC1 TRGC2",
    "TCR Vα7.2": "TRAV1-2",
    "4-1BB": "TNFRSF9",
    "4-1BBL": "TNFSF9",
    # Names that are also another gene's alias.
    "CD25": "IL2RA",
    "CD205": "LY75",
    "Ki-67": "MKI67",
    # The number of a clone is not part of the target's.
    "cd3.1": CD3,
    "CD3-2": CD3,
    "CD4_1": "CD4",
    "CD26-1": "DPP4",
    "SIGLEC1.1": "SIGLEC1",
    "CD31": "PECAM1",
    "no such target": "",
}
CONTROLS = ["IgG1_control_TotalSeqB", "IgG2aKiso", "ratIgG2bKiso", "Mouse-IgG1", "Isotype_MOPC.21", "HTO-1"]


@pytest.fixture(scope="module")
def matches(go, var):
    return wire(var([*TARGETS, *CONTROLS]), "protein", go).matches


@pytest.mark.parametrize(("name", "genes"), TARGETS.items())
def test_an_antibody_maps_to_the_genes_of_its_target(matches, name, genes):
    assert " ".join(sorted(matches.loc[name, "gene"].split("; "))) == genes


@pytest.mark.parametrize("name", CONTROLS)
def test_controls_stay_unmapped(matches, name):
    assert matches.loc[name].tolist() == ["", "", "control", False]


def test_an_override_gives_one_gene_several_or_none(go, var):
    given = {"x": "CD19", "y": ["CD8A", "CD8B"], "CD14": None}
    matches = wire(var(["x", "y", "CD14", "CD4"]), "protein", go, feature_genes=given).matches
    assert matches["gene"].tolist() == ["CD19", "CD8A; CD8B", "", "CD4"]
    assert matches["matched_by"].tolist() == ["override"] * 3 + ["symbol"]


def test_a_mouse_panel_maps_to_mouse_genes(flat, var):
    mouse = flat(["Cd3e", "Ly6g", "Adgre1", "Ptprc", "Klrb1c"], "mouse")
    matches = wire(var(["CD3", "Ly-6G", "F4/80", "CD45.2", "NK-1.1"]), "protein", mouse).matches
    assert matches["gene"].tolist() == ["Cd3e; Cd3g; Cd3d", "Ly6g", "Adgre1", "Ptprc", "Klrb1c"]


def test_a_panel_that_reaches_no_term_warns(flat, var):
    with pytest.warns(UserWarning, match="feature_genes"):
        wiring = wire(var(["x", "y"]), "protein", flat("ab"))
    assert wiring.membership().shape == (0, 0)


@pytest.mark.parametrize(
    ("file", "unmatched", "n_controls"),
    [
        ("cite_liu2021_covid.h5mu", ["integrin"], 4),
        ("cite_pbmc10k.h5mu", [], 0),
        ("cite_pbmc_wang2020.h5mu", [], 0),
        ("cite_bmmc_neurips2021_tiny.h5mu", [], 0),
        ("cite_mosaic_hao2021_tiny.h5mu", ["cadherin", "folate", "tcr.v.2", "tcr.v.9"], 0),
    ],
)
def test_real_panels_match(go, real_var, file, unmatched, n_controls):
    kinds = wire(real_var(file, "prot"), "protein", go).matches["matched_by"]
    assert sorted(kinds.index[kinds == ""]) == unmatched
    assert (kinds == "control").sum() == n_controls
