"""What a run prints of its differential terms."""

import pandas as pd

from networkvi.cli._options import Options
from networkvi.pl import SIGNIFICANT, representatives

_MAX_PRINTED = 30
_MAX_EACH = 10


def terms_summary(table: pd.DataFrame, options: Options) -> str:
    """The significant, distinct rises of the first modality, in each collection and comparison."""
    modality = table["modality"].iloc[0]
    keys = [key for key in ("prior", "within", "interaction", "group") if key in table]
    rows = table[table["modality"] == modality]
    groups = [part for _, part in rows.groupby(keys, sort=False, observed=True)]
    n_each, lines = min(_MAX_EACH, max(1, _MAX_PRINTED // len(groups))), []
    unit = "SD a unit" if options.trend else "SD"
    for rows in groups[:_MAX_PRINTED]:
        lines += ["", _heading(rows.iloc[0], options)]
        hits = representatives(rows[(rows["effect"] > 0) & (rows["padj"] < SIGNIFICANT)]).head(n_each)
        if hits.empty:
            hits, lines[-1] = rows.head(1), f"{lines[-1]} none has padj < {SIGNIFICANT}; the nearest is"
        lines += [
            f"  {row.effect:{'+.2g' if options.trend else '+5.2f'}} {unit}  padj {row.padj:7.1e}  {row.name}"
            f"  [{row.top_genes}]"
            for row in hits.itertuples()
        ]
    if len(groups) > _MAX_PRINTED:
        lines += ["", f"The table has {len(groups) - _MAX_PRINTED:,} more comparisons."]
    return "\n".join(lines)


def _heading(row: pd.Series, options: Options) -> str:
    name = row["group"] if options.groupby else f"cluster {row['group']}"
    text = f"Rising in {name}, against {options.reference or 'all other cells'}"
    if options.trend:
        text = f"Rising with {name}"
    if options.within:
        text += f", where {options.within} is {row['within']}"
    if options.interaction:
        text += f", more where {options.interaction} is {row['interaction']} than elsewhere"
    return f"{text} ({row['modality']}{', ' + row['prior'] if 'prior' in row else ''}):"
