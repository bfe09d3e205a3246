"""Peaks, and the genes that they lie at or near."""

import re
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from networkvi.prior._genes import chromosomes, genome_build
from networkvi.prior._rewritten import lists_in
from networkvi.prior._text import (
    PathLike,
    as_text,
    first_of,
    header_key,
    label,
    numbers,
    positions,
    read_table,
)

UPSTREAM = 2_000  # the promoter, before the start of transcription
MAX_DISTANCE = 100_000
DECAY = 25_000  # the distance at which a link's weight is 1/e

_NUMBER = r"\d+(?:(?:\.\d+)?e\+\d\d)?"  # R's paste writes 1e+05
_CHROMOSOME = rf"\S+?(?=[:_-]{_NUMBER}[_-]{_NUMBER}$)|chr[^\s.]+(?=\.\d+\.\d+$)"
PEAK = re.compile(rf"^({_CHROMOSOME})[:_.-]({_NUMBER})[_.-]({_NUMBER})$")  # chromosome, start and end

_AT_START = 500  # A peak this near a gene's start lies on it.
_SHIFTS = (-70_000, -30_000, 30_000, 70_000)
_MIN_PEAKS, _MIN_GENES = 150, 5_000  # Fewer say too little about their build.
_OTHER_BUILD = {"hg38": "hg19", "hg19": "hg38", "mm10": "mm39", "mm39": "mm10", "mm9": "mm10"}


@dataclass(frozen=True, eq=False)
class PeakAnnotation:
    """Links from peaks to genes, from :func:`read_peak_annotation`."""

    _frame: pd.DataFrame = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """The links' `chrom`, `start`, `end`, `gene`, `weight` and `kind`."""
        return self._frame.copy()


def read_peak_annotation(path: PathLike | pd.DataFrame) -> PeakAnnotation:
    """Read Cell Ranger's links from peaks to genes, to pass as `feature_genes`.

    Parameters
    ----------
    path
        `atac_peak_annotation.tsv` or `peak_annotation.tsv`, with `chrom`, `start` and `end` or with `peak`,
        and `gene`. With `distance` and `peak_type`, a distal link's weight falls with its distance.
    """
    table = read_table(
        path,
        lambda h: "gene" in h and ("peak" in h or {"chrom", "start", "end"} <= h),
        "a header with gene, and peak or chrom, start and end",
        genes=["gene"],
    )
    where = label(path)
    if "chrom" in table:
        start, end = positions(table["start"], where), positions(table["end"], where)
        peaks = pd.DataFrame({"chrom": chromosomes(table["chrom"]), "start": start, "end": end})
    else:
        peaks = _parse(table["peak"])
        if (bad := peaks["chrom"].isna()).any():
            raise ValueError(f"{where}, line {bad.idxmax()}: write the peak as chr1:100-200.")
    # Older files give all of a peak's genes on one line, separated by semicolons.
    rows = []
    cells = table.reindex(columns=["gene", "distance", "peaktype"], fill_value="")
    lists = lists_in((cell for cell in cells["gene"].unique() if ";" not in cell), where)
    for line, genes, distances, kinds in cells[cells["gene"] != ""].itertuples():
        genes = ";".join(lists.get(genes, [genes]))
        n = genes.count(";") + 1
        parts = [
            cell.split(";") if cell else [default] * n
            for cell, default in ((genes, ""), (distances, "0"), (kinds, "peak"))
        ]
        if any(len(part) != n for part in parts):
            raise ValueError(f"{where}, line {line}: give one distance and one peak_type for each gene.")
        rows += [(line, *map(str.strip, link)) for link in zip(*parts, strict=True)]
    if not rows:
        raise ValueError(f"{where} links no peak to a gene: export it again.")
    links = pd.DataFrame(rows, columns=["line", "gene", "distance", "kind"]).set_index("line")
    distance = np.abs(numbers(links["distance"], where, large=True))
    kind = links["kind"].str.lower().to_numpy()
    frame = peaks.loc[links.index].reset_index(drop=True).astype({"start": np.int64, "end": np.int64})
    weight = np.where(kind == "promoter", 1, _weight(distance))
    return PeakAnnotation(frame.assign(gene=links["gene"].to_numpy(), weight=weight, kind=kind))


def _weight(distance: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(distance, 20 * DECAY) / DECAY)


def _parse(names: pd.Series) -> pd.DataFrame:
    # Where a name is known to be a peak's, `atac:chr1:1,000:2,000` will do as well.
    names = names.str.replace(r"^(?:atac|ATAC|peaks?):|,", "", regex=True)
    parts = names.str.replace(r":(?=\d+$)", "-", regex=True).str.extract(PEAK.pattern)
    peaks = pd.DataFrame({"start": parts[1].astype(float), "end": parts[2].astype(float)})
    valid = (peaks["start"] <= peaks["end"]) & (peaks["end"] < 1e11)
    return peaks.assign(chrom=chromosomes(parts[0].fillna("")).where(valid))[["chrom", "start", "end"]]


def locate(features: pd.DataFrame) -> pd.DataFrame:
    """Each peak's `chrom`, `start` and `end`, from its name or else from its columns."""
    columns = {header_key(name): name for name in features.columns}

    def text(key: str) -> pd.Series:
        return pd.Series(as_text(features[columns[key]]), dtype=object)

    peaks = _parse(pd.Series(features.index.astype(str), dtype=object))
    for key in ("interval", "geneids", "peak"):
        if key in columns and peaks["chrom"].isna().any():
            peaks = peaks.where(peaks["chrom"].notna(), _parse(text(key)), axis=0)
    chrom = first_of(("chrom", "chr", "chromosome", "seqnames"), columns)
    if chrom and {"start", "end"} <= set(columns) and peaks["chrom"].isna().any():
        stated = _parse(text(chrom) + ":" + text("start") + "-" + text("end"))
        peaks = peaks.where(peaks["chrom"].notna(), stated, axis=0)
    if (bad := peaks["chrom"].isna().to_numpy()).any():
        raise ValueError(
            f"{bad.sum():,} of {len(bad):,} peaks have no coordinates, such as {features.index[bad][0]!r}. "
            "Name peaks like 'chr1:100-200', add such an 'interval' column to var, or pass feature_genes."
        )
    return peaks.astype({"start": np.int64, "end": np.int64})


def covers_mouse_chromosomes(peaks: pd.DataFrame) -> bool:
    """Whether many located peaks lie on each of the mouse's 19 autosomes, and on no further one."""
    autosomes = {int(name) for name in peaks["chrom"].unique() if name.isdecimal()}
    return len(peaks) > 5000 and autosomes == set(range(1, 20))


def start_sites(genes: pd.DataFrame) -> np.ndarray:
    """Where each gene's transcription starts, 0-based."""
    return np.where(genes["strand"] == "-", genes["end"], genes["start"]) - 1


def on_one_axis(*tables: pd.DataFrame) -> list[np.ndarray]:
    """For each table, the offsets that lay all chromosomes on one line, far apart."""
    names = pd.Index(sorted({name for table in tables for name in table["chrom"].unique()}), dtype=object)
    return [names.get_indexer(table["chrom"]).astype(np.int64) << 40 for table in tables]


def ranges(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with `low[i] <= j < high[i]`."""
    counts = np.maximum(high - low, 0)
    owner = np.repeat(np.arange(len(low)), counts)
    return owner, np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts - low, counts)


def at_start_sites(peaks: pd.DataFrame, genes: pd.DataFrame) -> tuple[float, float]:
    """The share of peaks that lie on a gene's start, and the share that would if they were shifted."""
    peak_offset, gene_offset = on_one_axis(peaks, genes)
    sites = np.sort(gene_offset + start_sites(genes))
    low, high = peak_offset + peaks["start"] - _AT_START, peak_offset + peaks["end"] + _AT_START
    found, *shifted = (
        (np.searchsorted(sites, high + shift) > np.searchsorted(sites, low + shift)).mean()
        for shift in (0, *_SHIFTS)
    )
    return found, float(np.mean(shifted))


def warn_of_other_build(peaks: pd.DataFrame, genes: pd.DataFrame, genome: str) -> None:
    """Promoters are open, so peaks of the genes' own build lie on them far more often than by chance."""
    genes = genes[genes["annotated"]] if genes["annotated"].sum() >= _MIN_GENES else genes
    if len(peaks) < _MIN_PEAKS or len(genes) < _MIN_GENES:
        return
    found, by_chance = at_start_sites(peaks, genes)
    # Bins that tile the genome, and wide peaks, cover start sites whatever the build.
    if found < 3 * by_chance < 0.3:
        other = _OTHER_BUILD.get(genome_build(genome))
        build = f"another build, such as {other}" if other else "another build"
        warnings.warn(
            f"Only {found:.1%} of the peaks lie on the start of a gene of {genome}, and {by_chance:.1%} "
            f"would by chance. Unless they were chosen so, they are on {build}, and reach the wrong genes. "
            "Give a GTF file of their build as gene_table= (--gene-table).",
            stacklevel=5,
        )


def link_peaks(peaks: pd.DataFrame, genes: pd.DataFrame) -> pd.DataFrame:
    """Link peaks to the genes whose promoter or body they overlap, or else to the nearest annotated one.

    `genes` has coordinates, `gene` and `annotated`. Returns `feature`, `gene`, `weight` and `kind`.
    """
    peak_offset, gene_offset = on_one_axis(peaks, genes)
    start, end = peak_offset + peaks["start"].to_numpy(), peak_offset + peaks["end"].to_numpy()
    minus = (genes["strand"] == "-").to_numpy()
    site = gene_offset + start_sites(genes)
    low = gene_offset + genes["start"].to_numpy() - 1 - UPSTREAM * ~minus
    high = gene_offset + genes["end"].to_numpy() + UPSTREAM * minus

    order = np.argsort(start, kind="stable")
    reach = np.maximum.accumulate(end[order])
    row, at = ranges(np.searchsorted(reach, low, side="right"), np.searchsorted(start[order], high))
    overlaps = end[order[at]] > low[row]
    row, peak = row[overlaps], order[at[overlaps]]
    at_promoter = np.where(minus[row], end[peak] > site[row], start[peak] <= site[row])
    ids = genes["gene"].to_numpy()
    kind = np.where(at_promoter, "promoter", "gene body")
    links = pd.DataFrame({"feature": peak, "gene": ids[row], "weight": 1.0, "kind": kind})

    annotated = np.flatnonzero(genes["annotated"].to_numpy())
    if not len(annotated):
        return links
    annotated = annotated[np.argsort(site[annotated], kind="stable")]
    rest = np.setdiff1d(np.arange(len(peaks)), peak)
    after = np.searchsorted(site[annotated], start[rest])
    sides = annotated[np.clip([after - 1, after], 0, len(annotated) - 1)]
    gaps = np.maximum(start[rest] - site[sides], site[sides] - end[rest] + 1)
    nearest, gap = np.choose(gaps.argmin(axis=0), sides), gaps.min(axis=0)
    near = gap <= MAX_DISTANCE
    distal = {"feature": rest[near], "gene": ids[nearest[near]], "weight": _weight(gap[near])}
    return pd.concat([links, pd.DataFrame(distal).assign(kind="distance")], ignore_index=True)
