"""The report's sentences about the data and the design."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from networkvi import explain
from networkvi._modalities import record
from networkvi.data import label
from networkvi.infer import Fitted
from networkvi.report._tested import Key, Tested


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}" + "s" * (n != 1)


def joined(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def modality_name(modality: str) -> str:
    return modality.upper() if len(modality) <= 4 else modality.capitalize()


def feature_noun(modality: str) -> str:
    return {"genes": "gene", "antibodies": "protein", "peaks": "peak"}[record(modality).matcher]


def comparison(design: explain.Design, key: Key, tested: Tested, clustered: bool) -> dict[str, Any]:
    """How the page names one comparison, and a rise and a fall in it."""
    level, name = key
    name, words = f"cluster {name}" if clustered else name, ["significantly higher", "significantly lower"]
    if design.doses is not None:
        title, words = f"Trend along {name}", ["rises significantly", "falls significantly"]
    else:
        reference = "the rest" if design.reference is None else label(design.groups.values[design.reference])
        title = f"{name} against {reference}"
    if level is not None:
        title += f", in {level}"
        name = level if len(design.tested) == 1 else f"{name}, in {level}"
    if design.is_interaction:
        title += " beside the others"
        words = [f"the change is significantly more {way} here" for way in ("positive", "negative")]
    id_ = " / ".join(part for part in key if part is not None)
    return {"id": id_, "name": name, "title": title, "words": words, "size": counted(tested.n_cells, "cell")}


def about_data(fitted: Fitted, n_cells: int) -> list[str]:
    """The cells, and how much of each modality the prior covers."""
    sizes = (counted(len(wiring.features), feature_noun(name)) for name, wiring in fitted.wirings.items())
    lines = [f"{counted(n_cells, 'cell')}, modelled on {joined(sizes)}."]
    for modality, wiring in fitted.wirings.items():
        share, noun = wiring.matches["in_prior"].mean(), feature_noun(modality)
        lines.append(
            f"{share:.0%} of the {noun}s belong to a term." if share else f"No {noun} belongs to a term."
        )
    return [" ".join(lines)]


def about_design(design: explain.Design, clustered: bool) -> list[str]:
    """What is compared with what, and what a p-value then means."""
    key, levels = design.groups.key, design.levels
    if design.doses is not None:
        text = f"Results are tested for a trend along “{key}”"
    else:
        groups = "cluster" if clustered else f"group of “{key}”"
        other = "all other cells"
        if design.reference is not None:
            other = f"“{label(design.groups.values[design.reference])}”"
        text = f"Each {groups} is compared with {other}"
        if len(design.tested) == 1:
            text = f"In “{key}”, “{label(design.groups.values[design.tested[0]])}” is compared with {other}"
    if levels is not None:
        text += f", within each “{levels.key}”"
        text += "; the test asks whether that change differs from the others'" * design.is_interaction
    if design.samples is None:
        meaning = (
            "Cells count as the replicates, so a p-value speaks only of these cells: it ranks markers, and "
            "does not show that other donors would differ too."
        )
    else:
        meaning = f"The replicates are the {len(design.samples.values):,} samples of “{design.samples.key}”"
        adjusted = [f"“{each.key}”" for each in design.covariates]
        meaning += f", adjusted for {joined(adjusted)}." if adjusted else "."
    if clustered:
        meaning += " The clusters were found in these same cells, which makes their p-values too small."
    return [f"{text}. {meaning}"]


def definitions(design: explain.Design, noun: str) -> dict[str, str]:
    """What each column of a table of terms or programs means."""
    effect = (
        "the difference in mean score"
        if design.doses is None
        else f"the change with one unit of “{design.groups.key}”"
    )
    passes = " and the term's genes stand out among other genes" * (noun == "term")
    meanings = {
        "Effect": f"{effect}, in standard deviations (SD) between cells.",
        "AUROC": "the chance that a cell of the group scores above one of the other side; "
        "0.5 is no difference.",
        "padj": f"the p-value, adjusted over all {noun}s. Under 0.05, the score differs{passes}; "
        "other rows are grey.",
    }
    if noun == "term":
        meanings["Near-identical"] = "terms that share half of their genes and move the same way."
    return meanings


def caution(modality: str, n_features: int, tested: Iterable[Tested]) -> str:
    """What can be concluded from a panel; empty for anything else."""
    noun = feature_noun(modality)
    if record(modality).has_panels:
        return (
            f"This is a panel of {counted(n_features, noun)}, and a term is only the few that it holds. A "
            f"term shows which markers differ, not that a process runs, so read the {noun}s first. Terms are "
            "ranked by AUROC. A grey one moves through one gene only, or no more than the rest of the panel."
        )
    if any(np.any(each.rows["test"] == "panel") for each in tested):
        return "There are few genes here, so each term holds only a small part of its process."
    return ""
