import gzip

import networkx as nx
import pandas as pd
import pytest

from networkvi.prior import read_interactions, read_string, read_tads, wire

CSV = "gene1,gene2,combined_score\na,b,0.9\nb,c,0.75\n"
BOTH_WAYS = {("a", "b"): 0.9, ("b", "a"): 0.9, ("b", "c"): 0.75, ("c", "b"): 0.75}
LINKS = "protein1 protein2 combined_score\n" + "".join(
    f"9606.ENSP0{a} 9606.ENSP0{b} {score}\n9606.ENSP0{b} 9606.ENSP0{a} {score}\n"
    for a, b, score in [(1, 2, 900), (2, 3, 750), (1, 3, 699)]
)
INFO = "#string_protein_id\tpreferred_name\tprotein_size\tannotation\n" + "".join(
    f'9606.ENSP0{i}\t{name}\t100\tBinds; 5" end, "mostly\n' for i, name in enumerate("abc", 1)
)


def pairs(wiring):
    ends = zip(wiring.gene_names[wiring.pair_source], wiring.gene_names[wiring.pair_target], strict=True)
    return {pair: round(weight, 5) for pair, weight in zip(ends, wiring.pair_weight.tolist(), strict=True)}


@pytest.fixture
def wired(flat, var):
    return lambda source, **options: pairs(
        wire(var("abcd"), "rna", flat("abc"), interactions=source, **options)
    )


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.replace(",", "\t"),
        CSV.replace(",", " "),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace("0.9", '"0,9"').replace("0.75", '"0,750"'),
        CSV.replace("0.9", "900").replace("0.75", "750"),
        CSV.replace("gene1,gene2,combined_score", "Gene 1,Gene 2,Combined Score"),
        "Exported network\n\n" + CSV.replace("\n", "\r\n,,\r\n"),
        ",gene1,gene2,combined_score\n0,a,b,0.9\n1,b,c,0.75\n",
        CSV + "b,a,0.5\na,a,1\na,absent,1\n",
    ],
)
def test_a_table_of_scores_reads_the_same_however_it_is_saved(write, wired, text):
    path = write("edges.csv", text)
    assert wired(path) == wired(str(path)) == wired(read_string(path)) == BOTH_WAYS


@pytest.mark.parametrize(
    ("value", "message"),
    [("high", "a plain number"), ("", "a plain number"), ("inf", "a plain number"), ("1,200", "thousands")],
)
def test_a_weight_that_is_unclear_is_named(write, value, message):
    with pytest.raises(ValueError, match=f"line 3: weight is '{value}'.*{message}"):
        read_interactions(write("a.csv", f"source;target;weight\na;b;2\nb;c;{value}\n"))


@pytest.mark.parametrize("read", [read_string, read_interactions])
def test_a_top_score_with_a_thousands_point_is_not_taken_for_one(write, read):
    with pytest.raises(ValueError, match="line 2: combinedscore is '1.000'.*thousands"):
        read(write("a.csv", "gene1;gene2;combined_score\na;b;1.000\nb;c;750\n"))


@pytest.mark.parametrize("end", ["200.000", "200,000", "1,200,000", "1.200.000", "200 000", "200'000"])
def test_a_position_with_a_thousands_separator_is_named(write, end):
    with pytest.raises(ValueError, match=f"line 2: end is .{end}.*no thousands separator"):
        read_tads(write("a.bed", f"chr1\t0\t1e+05\nchr1\t100\t{end}\n"))


def test_strings_own_files(write, wired):
    links, info = write("links.txt.gz", gzip.compress(LINKS.encode())), write("info.txt", INFO)
    assert wired(read_string(links, info)) == BOTH_WAYS
    assert wired(read_string(links, info, min_score=400)) == BOTH_WAYS | {
        ("a", "c"): 0.699,
        ("c", "a"): 0.699,
    }
    with pytest.raises(ValueError, match="protein.info"):
        read_string(links)
    with pytest.raises(ValueError, match="scale of 0 to 1,000"):
        read_string(links, info, min_score=0.7)
    with pytest.raises(ValueError, match="lower min_score"):
        read_string(links, info, min_score=950)


def test_graphs_keep_their_direction_and_weights(wired):
    graph = nx.Graph([("a", "b", {"combined_score": 900}), ("b", "c", {"combined_score": 750})])
    assert wired(graph) == BOTH_WAYS
    directed = nx.DiGraph([("a", "b", {"weight": -4}), ("b", "c")])
    assert wired(directed) == {("a", "b"): -1, ("b", "c"): 0.25}
    assert len(wired(read_interactions(directed, directed=False))) == 4


def test_the_strongest_of_several_sources_is_kept(wired):
    sources = [pd.DataFrame({"source": ["a"], "target": ["b"], "weight": [w]}) for w in (0.5, -0.8)]
    assert wired(sources) == wired(sources[::-1]) == {("a", "b"): -0.8}


def test_a_gene_outside_the_prior_sends_but_does_not_receive(wired):
    assert wired(nx.Graph([("a", "d")])) == {("d", "a"): 1}


def test_edges_that_miss_the_data_warn(wired):
    with pytest.warns(UserWarning, match="No edge of"):
        assert wired(nx.Graph([("x", "y")])) == {}


def test_genes_that_start_in_one_domain_interact(write, wired):
    genes = pd.DataFrame(
        {
            "symbol": [*"abc"],
            "chrom": "1",
            "start": [101, 50, 150],
            "end": [900, 200, 201],
            "strand": [*"+--"],
        }
    )
    bed = write("tads.bed", "track name=TADs\nchr1\t100\t200\nchr1\t200\t300\nchr2\t0\t999\n")
    assert wired(bed, gene_table=genes) == {("a", "b"): 1, ("b", "a"): 1}
    with pytest.raises(ValueError, match="Domains need gene coordinates"):
        wired(bed)


@pytest.mark.parametrize("row", ["chr1\t\t200", "chr1\tn/a\t200", "chr1\t300\t200"])
def test_a_damaged_first_domain_is_not_taken_for_a_title(write, row):
    with pytest.raises(ValueError, match="line 1"):
        read_tads(write("a.bed", f"{row}\nchr1\t200\t300\n"))


def test_domains_of_another_build_are_refused(go, var, write):
    with pytest.raises(ValueError, match="domains are on hg19"):
        wire(var(["CD4", "CD8A"]), "rna", go, interactions=write("cells_hg19.bed", "chr1\t1\t9\n"))


def test_real_domains_join_neighbours(go, var, shared):
    domains = read_tads(shared / "priors/GM12878_hg38_fine.bed.gz")
    assert (len(domains.to_frame()), domains.genome) == (3_193, "hg38")
    wiring = wire(var(["OAS1", "OAS2", "CD4", "MX1"]), "rna", go, interactions=domains)
    assert pairs(wiring) == {("OAS1", "OAS2"): 1, ("OAS2", "OAS1"): 1}


@pytest.mark.parametrize("name", ["collectri_human.csv.gz", "string_v12_human_notextmining.derived.tsv.gz"])
def test_real_networks_give_their_edges_among_the_genes(go, real_var, var, shared, name):
    path, is_string = shared / "priors" / name, name.startswith("string")
    table = pd.read_csv(path, sep="\t" if is_string else ",", usecols=range(3))
    table.columns = ["source", "target", "weight"]
    if is_string:
        table = table[table["weight"] >= 700].eval("weight = weight / 1000")
        table = pd.concat([table, table.rename(columns={"source": "target", "target": "source"})])
    matches = wire(real_var("cite_liu2021_covid.h5mu", "rna"), "rna", go).matches
    genes = matches.index[matches["in_prior"] & (matches["gene"] == matches.index)]
    genes = genes[genes.isin(table["source"]) | genes.isin(table["target"])]
    table = table[table["source"].isin(genes) & table["target"].isin(genes)].query("source != target")
    found = pairs(wire(var(genes), "rna", go, interactions=read_string(path) if is_string else path))
    expected = {(a, b): weight for a, b, weight in table.itertuples(index=False)}
    assert len(expected) > 1000
    assert expected.items() <= found.items()
    # A few more edges name these genes by other symbols.
    assert len(found) < 1.02 * len(expected)
