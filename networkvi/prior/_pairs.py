"""Gene-gene edges among the genes of the data."""

import warnings

import numpy as np
import pandas as pd

from networkvi._memory import check_fits
from networkvi.prior import _dag
from networkvi.prior._interactions import Domains, Interactions
from networkvi.prior._matching import Matcher
from networkvi.prior._peaks import on_one_axis, ranges, start_sites


def gene_pairs(
    sources: list[Interactions | Domains],
    matcher: Matcher,
    senders: np.ndarray,
    receivers: np.ndarray,
    warn: bool,
) -> pd.DataFrame:
    """Edges from `senders` to `receivers` (genes of the catalog), the strongest for each pair."""
    none = np.empty(0, dtype=np.int64)
    frames = [pd.DataFrame({"source": none, "target": none, "weight": np.empty(0)})]
    for source in sources:
        edges = _within(source, matcher, senders) if isinstance(source, Domains) else _named(source, matcher)
        edges = edges[edges["source"].isin(senders) & edges["target"].isin(receivers)]
        frames.append(edges[edges["source"] != edges["target"]])
        if warn and frames[-1].empty:
            warnings.warn(
                f"No edge of {source.name!r} joins two genes of the data. Check its organism and gene names.",
                stacklevel=3,
            )
    pairs = pd.concat(frames, ignore_index=True)
    weight = pairs["weight"].to_numpy()
    return pairs.iloc[np.lexsort((-weight, -np.abs(weight)))].drop_duplicates(["source", "target"])


def _named(interactions: Interactions, matcher: Matcher) -> pd.DataFrame:
    edges = interactions._frame
    codes, names = pd.factorize(np.concatenate([edges["source"], edges["target"]]))
    source, target = matcher.catalog.resolve([names])[0][codes].reshape(2, -1)
    forward = pd.DataFrame({"source": source, "target": target, "weight": edges["weight"]})
    if interactions.directed:
        return forward
    return pd.concat([forward, forward.assign(source=target, target=source)], ignore_index=True)


def _within(domains: Domains, matcher: Matcher, present: np.ndarray) -> pd.DataFrame:
    genes = matcher.coordinates("domains", [domains.genome])
    if genes is None:
        raise ValueError("Domains need gene coordinates: pass gene_table= a GTF file or gene table.")
    genes, spans = genes[genes["gene"].isin(present)], domains._frame
    gene_offset, offset = on_one_axis(genes, spans)
    sites = gene_offset + start_sites(genes)
    order = np.argsort(sites)
    low, high = (np.searchsorted(sites[order], offset + spans[side].to_numpy()) for side in ("start", "end"))
    n_edges = int(((high - low) ** 2).sum())
    _dag.check_size(n_edges, _dag.MAX_LINKS, "gene-gene edges", domains.name)
    check_fits(
        150 * n_edges, f"Joining the genes of {domains.name} by {n_edges:,} edges", "Use smaller domains."
    )
    domain, first = ranges(low, high)
    member, second = ranges(low[domain], high[domain])
    ids = genes["gene"].to_numpy()[order]
    return pd.DataFrame({"source": ids[first[member]], "target": ids[second], "weight": 1.0})
