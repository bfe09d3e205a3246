"""The command's arguments. Nothing heavy is imported here, so that `--help` is instant."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, Self

import networkvi
from networkvi._modalities import MODALITIES

_DEMO_EPOCHS = 20
_NEEDED_BY = {
    "groupby": ("reference", "trend", "interaction", "proportions"),
    "sample_key": ("covariates", "categorical_covariates", "pseudobulk", "proportions"),
}
CLUSTER = "networkvi_cluster"


@dataclass(frozen=True)
class Options:
    """What a run is to do. `input` is `None` for the demo."""

    out: Path
    input: Path | None = None
    more_inputs: Sequence[Path] = ()
    layer: str | None = None
    use_raw: bool = False
    transpose: bool = False
    modalities: Sequence[tuple[str, str]] = ()
    protein_key: str | None = None
    allow_fractions: bool = False
    stream: bool = False
    batch_key: str | None = None
    groupby: str | None = None
    reference: str | None = None
    sample_key: str | None = None
    covariates: Sequence[str] = ()
    categorical_covariates: Sequence[str] = ()
    within: str | None = None
    interaction: str | None = None
    trend: bool = False
    gene_sets: Sequence[Path] = ()
    all_genes: bool = True
    pseudobulk: bool = False
    proportions: str | None = None
    report_obs: Sequence[str] | None = None
    n_genes: int = 4000
    n_peaks: int = 50_000
    prior: Sequence[Path] = ()
    organism: str | None = None
    gene_table: Path | None = None
    peak_annotation: Path | None = None
    max_epochs: int | None = None
    seed: int = 0
    devices: int = 1
    debug: bool = False

    def with_columns(self, renamed: Mapping[str, str]) -> Self:
        """These options, once some `obs` columns have new names."""
        new: dict[str, Any] = {}
        for name in ("batch_key", "groupby", "sample_key", "within", "interaction", "proportions"):
            new[name] = renamed.get(key := getattr(self, name), key)
        for name in ("covariates", "categorical_covariates", "report_obs"):
            new[name] = (keys := getattr(self, name)) and [renamed.get(key, key) for key in keys]
        return replace(self, **new)

    @property
    def inputs(self) -> list[Path]:
        return [path for path in (self.input, *self.more_inputs) if path]

    @property
    def files(self) -> list[Path]:
        """Every path that the run reads."""
        others = *self.prior, *self.gene_sets, self.gene_table, self.peak_annotation
        return [path for path in (*self.inputs, *others) if path]


def name_of(path: Path) -> str:
    """A collection's name: that of its file, without the format."""
    return Path(path.name.removesuffix(".gz")).stem


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"networkvi: error: {message}. See '{self.prog} --help'.\n")


def parse(arguments: Sequence[str] | None) -> Options:
    """Read the command line; exits after `--help`, `--version` or a mistake."""
    parser = _Parser(prog="networkvi", description=networkvi.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"networkvi {networkvi.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    run, demo = (
        commands.add_parser(
            name, help=text, description=text, allow_abbrev=False, argument_default=argparse.SUPPRESS
        )
        for name, text in (
            ("run", "Train on raw counts; write the latent space, term activities, model and report."),
            ("demo", "Do the same on bundled blood cells, with and without interferon."),
        )
    )
    for command, epochs in ((run, "100, and fewer above 20,000 cells"), (demo, _DEMO_EPOCHS)):
        add = command.add_argument
        add(
            "--out",
            type=Path,
            required=True,
            metavar="DIR",
            help="folder for results; a killed run resumes here",
        )
        add("--max-epochs", type=_whole(1), metavar="N", help=f"passes through the data (default: {epochs})")
        add("--seed", type=_whole(0), metavar="N", help=f"random seed (default: {Options.seed})")
        add("--debug", action="store_true", help="show the traceback of an error")
    _add_run_arguments(run)
    given = vars(parser.parse_args(arguments))
    if given.pop("command") == "demo":
        given.setdefault("max_epochs", _DEMO_EPOCHS)
        return Options(groupby="condition", reference="control", n_genes=2000, **given)
    _check_together(run, given)
    given["input"], *given["more_inputs"] = given["input"]
    return Options(**given)


def _check_together(run: argparse.ArgumentParser, given: dict[str, Any]) -> None:
    def flag(name: str) -> str:
        return "--" + name.replace("_", "-")

    for needed, names in _NEEDED_BY.items():
        for name in names:
            if name in given and needed not in given:
                run.error(f"{flag(name)} needs {flag(needed)}")
    for first, second in (("within", "interaction"), ("trend", "reference")):
        if first in given and second in given:
            run.error(f"{flag(first)} and {flag(second)} do not go together: pass one")
    covariates = [*given.get("covariates", ()), *given.get("categorical_covariates", ())]
    for name in ("within", "interaction", "proportions"):
        for other in ("groupby", "sample_key"):
            if name in given and given[name] == {"groupby": CLUSTER, **given}.get(other):
                run.error(f"{flag(name)} and {flag(other)} are both {given[name]!r}: name two columns")
    if given.get("sample_key") in covariates:
        run.error("a sample on both sides is paired anyway: leave the --sample-key out of the covariates")
    files = given.get("gene_sets", ())
    if len(set(map(name_of, files))) < len(files):
        run.error("--gene-sets names each collection after its file: give the files different names")


def _add_run_arguments(run: argparse.ArgumentParser) -> None:
    add = run.add_argument
    add(
        "input",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help=".h5ad, .h5mu, zarr, 10x .h5, .loom, a table, or a folder or archive; several are batches",
    )
    add(
        "--devices", type=_whole(1), metavar="N", help="GPUs, or else CPU processes, to train on (default: 1)"
    )

    add = run.add_argument_group("data").add_argument
    add("--batch-key", metavar="KEY", help="obs column of the batches to correct")
    add("--layer", metavar="NAME", help="layer that holds the counts, if X does not")
    add("--use-raw", action="store_true", help="read counts from raw (default: if only raw has counts)")
    add("--transpose", action="store_true", help="the input has features as rows, and cells as columns")
    add(
        "--modalities",
        type=_pair,
        nargs="+",
        metavar="KIND=KEY",
        help="a MuData's parts, as in rna=x protein=y",
    )
    add("--protein-key", metavar="KEY", help="obsm key of protein counts, in an AnnData")
    add("--n-genes", type=_whole(1), metavar="N", help=f"variable genes to use (default: {Options.n_genes})")
    add("--n-peaks", type=_whole(1), metavar="N", help=f"commonest peaks to use (default: {Options.n_peaks})")
    add("--allow-fractions", action="store_true", help="accept counts corrected for ambient RNA")
    add("--stream", action="store_true", help="read counts from disk as needed (default: above 2 GiB)")

    add = run.add_argument_group("comparison").add_argument
    add("--groupby", metavar="KEY", help="obs column of the groups (default: clusters of the latent space)")
    add("--reference", metavar="GROUP", help="group to compare the others with (default: all other cells)")
    add("--sample-key", metavar="KEY", help="obs column of the replicates, such as donors (default: cells)")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "KEY"}
    add("--covariates", **several, help="obs columns to adjust for between samples; numbers count as linear")
    add("--categorical-covariates", **several, help="likewise, for numbers that name categories")
    add("--within", metavar="KEY", help=f"compare in each value of this obs column, or of {CLUSTER}")
    add("--interaction", metavar="KEY", help="test whether the response differs between this column's values")
    add("--trend", action="store_true", help="test the slope along a numeric --groupby, such as a dose")
    sets = "further collections to test, with no training: .gmt files, or tables of source, target and weight"
    add("--gene-sets", nargs="+", action="extend", metavar="FILE", type=Path, help=sets)
    trained = "score terms on the genes that were trained on (default: on all genes)"
    add("--no-all-genes", dest="all_genes", action="store_false", help=trained)
    add("--pseudobulk", action="store_true", help="also test genes, with PyDESeq2")
    add("--proportions", metavar="KEY", help="also test the proportions of this obs column's cell types")
    columns = "obs columns for the report to hold beside the groups (default: up to 30)"
    add("--report-obs", nargs="*", metavar="KEY", help=columns)

    add = run.add_argument_group("prior (default: the bundled Gene Ontology; hg38 for human)").add_argument
    files = (
        "an .obo with its GAF or gene2go files; a .gmt, alone or with Reactome's relations; or an edge table"
    )
    add("--prior", type=Path, nargs="+", metavar="FILE", help=files)
    add("--organism", metavar="NAME", help="human, mouse or an NCBI taxon ID (default: by the genes' names)")
    add("--gene-table", type=Path, metavar="FILE", help="GTF file or table of gene names and coordinates")
    add("--peak-annotation", type=Path, metavar="FILE", help="Cell Ranger's links from peaks to genes")


def _pair(text: str) -> tuple[str, str]:
    kind, _, key = text.partition("=")
    if kind not in MODALITIES or not key:
        raise argparse.ArgumentTypeError(f"{text!r} is not KIND=KEY, with a KIND of {', '.join(MODALITIES)}")
    return kind, key


def _whole(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) < 2**31):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {2**31 - 1}")
        return int(text)

    return convert
