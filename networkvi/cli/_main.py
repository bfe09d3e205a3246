"""Flags to arguments, progress and warnings on stderr, and every error as one line.

Nothing heavy is imported before the flags are read, so that `--help` is instant.
"""

import argparse
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import networkvi
from networkvi._modalities import MODALITIES
from networkvi._run._options import CELL_TYPE, check_together

_RESUMES = "The same command goes on from the last finished epoch."
_TERMINATED = 128 + signal.SIGTERM
_EXPECTED = (ValueError, OSError, MemoryError, FloatingPointError, ImportError)
_DEMO = {
    "groupby": "condition",
    "reference": "control",
    "n_genes": 2000,
    "max_epochs": 20,
    "tissue": "blood",
    "obs_keys": "cell_type",
    "title": "Blood cells with and without interferon-β",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default those of the process, and give its exit status."""
    given = parse(arguments)
    debug, out = given.pop("debug", False), given["out"]
    try:
        with _messages(), _ending_on_sigterm():
            for path in given.get("data", ()):  # Said before torch is imported, which takes seconds.
                if not path.exists():
                    raise FileNotFoundError(f"There is no file or folder {path}.")
            results = networkvi.run(given.pop("data", None) or networkvi.datasets.ifnb(), **given)
    except KeyboardInterrupt:
        _say("interrupted", _RESUMES)
        return 130
    except SystemExit as stop:
        if stop.code != _TERMINATED:
            raise
        _say("terminated", _RESUMES)
        return _TERMINATED
    except Exception as error:
        if debug:
            raise
        is_ours = isinstance(error, _EXPECTED) and str(error)
        message = error if is_ours else f"{type(error).__name__}: {error} (--debug shows where)"
        flags = [f"On the command line, {flag}."] if (flag := getattr(error, "flag", "")) else []
        _say("error", message, *getattr(error, "__notes__", ()), *flags)
        return 1
    if results.summary:  # Of several ranks, only the first has one.
        print(f"\n{results.summary}\n\nResults: {out}\nReport: {out / 'report.html'}")
    return 0


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM, so that no scratch file or worker is left."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received = []

    def end(number: int, _: object) -> None:
        received.append(number)
        raise SystemExit(_TERMINATED)

    before = signal.signal(signal.SIGTERM, end)
    try:
        yield
    except Exception:
        if received:  # Compiled code may turn the exit into an error of its own.
            raise SystemExit(_TERMINATED) from None
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _say(kind: str, *parts: object) -> None:
    text = " ".join(" ".join(map(str, parts)).split())
    print(f"networkvi: {kind}: {text}", file=sys.stderr)


@contextmanager
def _messages() -> Iterator[None]:
    """Show progress and warnings."""
    logger, handler = logging.getLogger("networkvi"), logging.StreamHandler()
    level, propagate = logger.level, logger.propagate

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        # Libraries' notices to programmers are of no use to someone who runs a command.
        if not issubclass(category, FutureWarning | DeprecationWarning | ResourceWarning):
            _say("warning", message)

    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            warnings.simplefilter("always", UserWarning)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"networkvi: error: {message}. See '{self.prog} --help'.\n")


def parse(arguments: Sequence[str] | None) -> dict[str, Any]:
    """The arguments of `networkvi.run` that the flags give. Exits after `--help` or a mistake."""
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
    for command, epochs in ((run, "until the loss settles"), (demo, _DEMO["max_epochs"])):
        add = command.add_argument
        add(
            "--out",
            type=Path,
            required=True,
            metavar="DIR",
            help="folder for results; a killed run resumes here",
        )
        add("--max-epochs", type=_whole(1), metavar="N", help=f"passes through the data (default: {epochs})")
        add("--seed", type=_whole(0), metavar="N", help="random seed (default: 0)")
        add("--debug", action="store_true", help="show the traceback of an error")
    _add_run_arguments(run)
    given = vars(parser.parse_args(arguments))
    if given.pop("command") == "demo":
        return _DEMO | given
    try:
        check_together(given, lambda name: "--" + name.replace("_", "-"))
    except ValueError as error:
        run.error(str(error).removesuffix("."))
    return given | {"modalities": dict(given.get("modalities", ()))}


def _add_run_arguments(run: argparse.ArgumentParser) -> None:
    add = run.add_argument
    add(
        "data",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help=".h5ad, .h5mu, zarr, 10x .h5, .loom, a table, a folder, an archive or a sheet of paths",
    )
    add(
        "--devices", type=_whole(1), metavar="N", help="GPUs, or else CPU processes, to train on (default: 1)"
    )

    add = run.add_argument_group("data").add_argument
    tables = "sample sheets or tables of cell metadata (.csv, .tsv or .xlsx), joined by name"
    add("--metadata", "--sample-sheet", type=Path, nargs="+", action="extend", metavar="FILE", help=tables)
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
    add("--n-genes", type=_whole(1), metavar="N", help="variable genes to use (default: 4000)")
    add("--n-peaks", type=_whole(1), metavar="N", help="commonest peaks to use (default: 50000)")
    add("--allow-fractions", action="store_true", help="accept counts corrected for ambient RNA")
    add("--large-activities", action="store_true", help="write term activities even if they take over 1 GiB")
    add("--keep-empty", action="store_true", help="keep barcodes that look like empty droplets")
    add("--stream", action="store_true", help="read counts from disk as needed (default: above 2 GiB)")

    add = run.add_argument_group("comparison").add_argument
    add("--groupby", metavar="KEY", help="obs column of the groups (default: clusters of the latent space)")
    add("--reference", metavar="GROUP", help="group to compare the others with (default: all other cells)")
    add(
        "--sample-key",
        metavar="KEY",
        help="obs column of the replicates (default: the evident one, or files)",
    )
    add("--no-sample-key", dest="sample_key", action="store_false", help="take cells as the replicates")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "KEY"}
    add("--covariates", **several, help="obs columns to adjust for between samples; numbers count as linear")
    add("--categorical-covariates", **several, help="likewise, for numbers that name categories")
    add("--within", metavar="KEY", help=f"compare in each value of this obs column, or of {CELL_TYPE}")
    add("--interaction", metavar="KEY", help="test whether the response differs between this column's values")
    add(
        "--resolution",
        type=float,
        metavar="X",
        help="higher gives more clusters (default: the finest stable)",
    )
    add(
        "--tissue",
        nargs="+",
        metavar="NAME",
        help="name clusters only for types of these tissues, such as lung",
    )
    add("--trend", action="store_true", help="test the slope along a numeric --groupby, such as a dose")
    sets = "further collections to test, with no training: GMT, JSON, or a table in any layout"
    add("--gene-sets", nargs="+", action="extend", metavar="FILE", type=Path, help=sets)
    trained = "score terms on the genes that were trained on (default: on all genes)"
    add("--no-all-genes", dest="all_genes", action="store_false", help=trained)
    add("--pseudobulk", action="store_true", help="also test genes, with PyDESeq2")
    add("--proportions", metavar="KEY", help="also test the proportions of this obs column's cell types")

    add = run.add_argument_group("report").add_argument
    add(
        "--obs-keys",
        "--report-obs",
        nargs="*",
        metavar="KEY",
        help="further obs columns to hold, with their names",
    )
    add("--title", metavar="TEXT", help="the page's heading")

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
