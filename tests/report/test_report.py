import base64
import gzip
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from mudata import MuData

from networkvi import NETWORKVI, pl, prior
from networkvi.pl import _payload
from networkvi.report._umap import umap

MARKUP = "</script><b id=bold>{{data}} & β"
N_CELLS = 120


@pytest.fixture(scope="module")
def model():
    """Set 0 rises in the second half of the cells. The first ten cells have no proteins."""
    rng = np.random.default_rng(0)
    genes, cells = [f"g{i}" for i in range(200)], [f"c{i}" for i in range(N_CELLS)]
    rates = np.full((N_CELLS, len(genes)), 3.0)
    rates[60:, :10] *= 6
    obs = pd.DataFrame({"state": np.repeat(["calm", MARKUP], 60)}, index=cells)
    rna = AnnData(rng.poisson(rates).astype(np.float32), obs, pd.DataFrame(index=genes))
    protein = AnnData(
        rng.poisson(20, (110, 8)).astype(np.float32), obs[10:][[]], pd.DataFrame(index=genes[20:28])
    )
    mdata = MuData({"rna": rna, "protein": protein})
    edges = [(gene, f"set{i // 10}") for i, gene in enumerate(genes)]
    edges += [(f"set{i}", f"half{i // 10}") for i in range(20)] + [("half0", "all"), ("half1", "all")]
    terms = prior.from_edges(
        pd.DataFrame(edges, columns=["child", "parent"]), names={"set0": f"rises {MARKUP}"}
    )
    NETWORKVI.setup_mudata(mdata)
    model = NETWORKVI(mdata, prior=terms)
    model.train(1, enable_progress_bar=False)
    return model


def write(model, path, **options):
    """Cells lie on a line, in their order."""
    places = np.c_[np.arange(N_CELLS), np.arange(N_CELLS)]
    return pl.report(model, path, groupby="state", embedding=places, title=MARKUP, **options)


def content(path):
    packed = re.search(r'octet-stream">([^<]*)<', path.read_text("utf-8"))[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    binary, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("no browser: install chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1400,900"):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.set_network_conditions(offline=True, latency=0, throughput=0)
        yield browser


@pytest.fixture
def find(browser, model, tmp_path):
    """Opens the report, and gives a function from a selector to its elements."""
    from selenium.webdriver.support.wait import WebDriverWait

    write(model, tmp_path / "report.html", group2="calm")
    browser.get((tmp_path / "report.html").as_uri())
    WebDriverWait(browser, 60, 0.05).until(
        lambda _: browser.find_element("css selector", "main").is_displayed()
    )
    yield lambda selector: browser.find_elements("css selector", selector)
    assert browser.get_log("browser") == []


def pixel(browser, along):
    """The colour of the activity map, at this fraction of the line of cells."""
    script = """const c = document.getElementById('activity-map'), f = arguments[0];
        const x = 16 + f * (c.width - 32), y = c.height - 16 - f * (c.height - 32);
        return [...c.getContext('2d').getImageData(x, y, 1, 1).data];"""
    return browser.execute_script(script, along)[:3]


def test_page_opens_on_the_strongest_term_with_labels_as_text(browser, find, model):
    best = model.differential_terms("state", MARKUP, "calm").iloc[0]
    genes = model.get_term_genes("set0", "state", MARKUP, "calm")
    assert [cell.text for cell in find("#terms tbody tr:first-child td")[:2]] == [
        f"rises {MARKUP}",
        f"{round(best.effect, 3):+.2f}",
    ]
    assert [cell.text for cell in find("#genes td:first-child")] == list(genes["gene"])
    assert browser.title == find("h1")[0].text == find("#group option")[0].text == MARKUP
    assert find("#bold") == []
    # On this colour scale, green rises with the value.
    assert pixel(browser, 0.75)[1] > 150 > pixel(browser, 0.25)[1]


def test_search_click_ontology_sort_and_modality(browser, find):
    find("#search")[0].send_keys("SET13")
    (row,) = find("#terms tbody tr")
    row.click()
    assert find("#term-name")[0].text == "set13"
    assert {cell.text for cell in find("#genes td:first-child")} == {f"g{i}" for i in range(130, 140)}
    assert [chip.text.split()[0] for chip in find("#ontology .chip")] == ["all", "half1", "set13"]
    find("#ontology .chip")[1].click()
    assert (find("#term-name")[0].text, len(find("#ontology .chip"))) == ("half1", 12)

    find("#search")[0].send_keys("\b" * 5)
    for _ in range(2):
        find("[data-sort=effect]")[0].click()
    effects = [float(cell.text) for cell in find("#terms td:nth-child(2)")]
    assert len(effects) > 20 and effects == sorted(effects)

    find("#modality option")[1].click()
    assert find("#term-name")[0].text == "set2"
    assert "not measured" in find("#scale")[0].text
    assert pixel(browser, 0.03) == [221, 225, 229]


def test_report_returns_every_modalitys_table(model, tmp_path):
    table = write(model, tmp_path / "report.html")
    protein = table[table["modality"] == "protein"].drop(columns="modality").reset_index(drop=True)
    pd.testing.assert_frame_equal(protein, model.differential_terms("state", modality="protein"))


def test_limits_keep_the_strongest_terms_of_every_group(model, tmp_path, monkeypatch):
    for name, limit in {"MAX_CELLS": 50, "MAX_ROWS": 8, "MAX_GENE_LISTS": 4, "MAX_ACTIVITIES": 100}.items():
        monkeypatch.setattr(_payload, name, limit)
    table = write(model, tmp_path / "report.html")
    held = content(tmp_path / "report.html")
    rna = held["modalities"][0]
    assert (held["nCells"], len(held["x"]), len(rna["activity"])) == (N_CELLS, 50, 2)
    assert sum(len(part["term"]) for part in rna["tables"]) == 8
    assert sum(len(part["genes"]) for part in rna["tables"]) == 4
    best = table[table["modality"] == "rna"].groupby("group")["term"].first().to_dict()
    assert {held["groups"][part["group"]]: rna["ids"][part["term"][0]] for part in rna["tables"]} == best


def test_without_an_embedding_the_page_has_a_map_of_the_latent_space(model, tmp_path):
    pl.report(model, tmp_path / "report.html", groupby="state")
    assert (
        np.corrcoef(content(tmp_path / "report.html")["x"], umap(model.get_latent_representation())[:, 0])[
            0, 1
        ]
        > 0.999
    )


def test_an_embedding_of_other_cells_is_refused(model, tmp_path):
    with pytest.raises(ValueError, match=r"shape \(3, 2\): pass finite values of shape \(120, 2\)"):
        pl.report(model, tmp_path / "report.html", groupby="state", embedding=np.zeros((3, 2)))
