"""One record for each modality. The rest of the package asks the record, and never the name."""

import re
from dataclasses import dataclass
from typing import Literal

from networkvi._messages import unknown


@dataclass(frozen=True, kw_only=True)
class Modality:
    """All that sets one kind of measurement apart."""

    aliases: str
    """A pattern for its names in users' data, in lower case and with spaces between words."""
    registry_key: str
    size_key: str
    """scvi-tools' names for its counts, and for the number of its features."""
    inputs: Literal["depth_scaled", "log", "seen"]
    """What the encoder reads: log1p of depth-scaled counts, log1p of counts, or 1 for any count."""
    decoder: Literal["shares", "mixture", "bernoulli"]
    matcher: Literal["genes", "antibodies", "peaks"]
    fix: str
    """What to do if its features reach no term."""
    has_panels: bool = False
    """Whether each batch may measure other features, so that a feature it never saw is missing, not zero."""
    prior_count: float = 0.0
    """Added before a fold change is taken, to keep that of an absent feature small."""

    @property
    def is_genes(self) -> bool:
        """Whether the features are themselves genes, and so must match the prior's."""
        return self.matcher == "genes"

    @property
    def is_regions(self) -> bool:
        """Whether the features are places in the genome."""
        return self.matcher == "peaks"


MODALITIES = {
    "rna": Modality(
        aliases="rna|gex|scrna|snrna|mrna|genes?|expression|gene expression|transcriptome",
        registry_key="X",
        size_key="n_vars",
        inputs="depth_scaled",
        decoder="shares",
        matcher="genes",
        fix="Use gene symbols, Ensembl or Entrez IDs as var_names or in var['gene_ids'], with a prior of the "
        "same organism; in Python, gene_table= translates between symbols and IDs.",
    ),
    "protein": Modality(
        aliases="prot|proteins?|adts?|cite|citeseq|ab|abseq|antibod(y|ies)( capture)?|protein expression",
        registry_key="proteins",
        size_key="n_proteins",
        inputs="log",
        decoder="mixture",
        matcher="antibodies",
        fix="In Python, name their genes with feature_genes={'antibody': 'GENE'}.",
        has_panels=True,
        prior_count=0.5,  # As in totalVI.
    ),
    "atac": Modality(
        aliases="atac|scatac|snatac|peaks?|accessibility|chromatin|chromatin accessibility",
        registry_key="atac",
        size_key="n_regions",
        inputs="seen",
        decoder="bernoulli",
        matcher="peaks",
        fix="Give a GTF file of the peaks' genome, or Cell Ranger's peak annotation: in Python, as "
        "gene_table= or feature_genes=read_peak_annotation(path).",
    ),
}
_NOT_MODELLED = (
    "hto|hash(ing|tags?)?|(multiplexing|antigen) capture|crispr( guide capture)?|gdo|airr|tcr|bcr|custom"
    "|negative control( probe)?|.* codeword|genomic control|spike in"
)


def record(modality: str) -> Modality:
    """A modality's record, or an error that lists the known ones."""
    if modality not in MODALITIES:
        raise ValueError(unknown("modality", modality, MODALITIES, "NetworkVI"))
    return MODALITIES[modality]


def modality_named(name: object) -> str | None:
    """The modality that a name stands for; `"other"` if it is not modelled; `None` if it is unknown."""
    text = re.sub(r"[_\s-]+", " ", str(name).lower()).strip()
    patterns = {key: each.aliases for key, each in MODALITIES.items()} | {"other": _NOT_MODELLED}
    return next((key for key, pattern in patterns.items() if re.fullmatch(pattern, text)), None)
