"""A paragraph of methods for a paper, written from what an analysis did."""

import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np
import scvi

from networkvi._modalities import record
from networkvi.infer import LINKS
from networkvi.model import NETWORKVI, parts_of
from networkvi.report._analysis import Analysis, is_ranked
from networkvi.report._words import counted, feature_noun, joined

_REFERENCES = {
    "Arnoldt et al. 2025": "bioRxiv 2025.06.10.657924",
    "Ashburner et al. 2000": "Nature Genetics 25, 25–29",
    "Ashuach et al. 2023": "Nature Methods 20, 1222–1231",
    "Benjamini and Hochberg 1995": "Journal of the Royal Statistical Society B 57, 289–300",
    "Bogomolov and Heller 2018": "Biometrika 105, 505–516",
    "Buja and Eyuboglu 1992": "Multivariate Behavioral Research 27, 509–540",
    "Chen et al. 2024": "Nature Biotechnology 42, 1096–1106",
    "Chizat et al. 2018": "Mathematics of Computation 87, 2563–2609",
    "Gayoso et al. 2021": "Nature Methods 18, 272–282",
    "Gayoso et al. 2022": "Nature Biotechnology 40, 163–166",
    "Kaiser 1958": "Psychometrika 23, 187–200",
    "Lause et al. 2021": "Genome Biology 22, 258",
    "Lopez et al. 2018": "Nature Methods 15, 1053–1058",
    "Lun et al. 2019": "Genome Biology 20, 63",
    "McInnes et al. 2018": "arXiv:1802.03426",
    "Muzellec et al. 2023": "Bioinformatics 39, btad547",
    "Phipson et al. 2022": "Bioinformatics 38, 4720–4726",
    "Savage 1956": "Annals of Mathematical Statistics 27, 590–615",
    "Smyth 2004": "Statistical Applications in Genetics and Molecular Biology 3, 3",
    "Stuart et al. 2019": "Cell 177, 1888–1902",
    "Traag et al. 2019": "Scientific Reports 9, 5233",
    "Wolf et al. 2018": "Genome Biology 19, 15",
    "Wolock et al. 2019": "Cell Systems 8, 281–291",
}
_DECODERS = {
    "genes": "scVI (Lopez et al. 2018)",
    "antibodies": "totalVI (Gayoso et al. 2021)",
    "peaks": "MultiVI (Ashuach et al. 2023)",
}


def methods(
    model: NETWORKVI,
    analysis: Analysis,
    before: Sequence[str] = (),
    after: Sequence[str] = (),
    last: Sequence[str] = (),
) -> str:
    """The paragraph, and a line for each reference. A run adds sentences around those of the model."""
    text = " ".join([*before, *_model(model), *after, *_programs(analysis), *_tests(analysis), *last])
    cited = (f"{name}. {where}." for name, where in _REFERENCES.items() if name in text)
    return "\n".join([text, *cited])


def _model(model: NETWORKVI) -> Iterator[str]:
    fitted, cells = parts_of(model)
    features, architecture = fitted.layout.features, fitted.module.architecture
    sizes = joined(counted(len(names), feature_noun(name)) for name, names in features.items())
    decoders = joined(dict.fromkeys(_DECODERS[record(name).matcher] for name in features))
    yield (
        f"The counts of {sizes} in {counted(len(cells), 'cell')} were modelled with NetworkVI "
        f"{version('networkvi')} (Arnoldt et al. 2025), a variational autoencoder built on scvi-tools "
        f"{version('scvi-tools')} (Gayoso et al. 2022) and PyTorch {version('torch')}, with "
        f"{architecture.n_latent} latent dimensions and decoders after {decoders}."
    )
    if keys := [
        f"“{key}”" for key in (*fitted.layout.categorical_keys, *fitted.layout.setup.continuous_keys) if key
    ]:
        yield f"The embedding was corrected for {joined(keys)}."
    if links := fitted.extras.get(LINKS):
        through = (f"{counted(n, 'gene')} for {feature_noun(name)}s" for name, (n, *_) in links.items())
        yield (
            f"Unpaired cells were matched across modalities through linked genes ({joined(through)}), by "
            "unbalanced optimal transport (Chizat et al. 2018) in turns with canonical correlation analysis, "
            "after MaxFuse (Chen et al. 2024)."
        )
    if history := model.history:
        seed = "no fixed seed" if scvi.settings.seed is None else f"the seed {scvi.settings.seed}"
        length = counted(len(history["elbo_train"]), "epoch")
        if model.test_indices is not None and len(model.test_indices):
            length += f" on {len(model.train_indices):,} of the cells"
        yield f"The model was trained for {length}, with {seed}."


def _programs(analysis: Analysis) -> Iterator[str]:
    if analysis.programs is not None:
        yield (
            f"We found {counted(analysis.programs.found.n_vars, 'gene program')} without labels, "
            "as varimax factors (Kaiser 1958) of Pearson residuals (Lause et al. 2021) and as sparse factors "
            "grown from the terms."
        )


def _tests(analysis: Analysis) -> Iterator[str]:
    design, priors = analysis.design, dict[str, list[str]]()
    for terms in analysis.terms:
        sets, features = terms.stream.sets, counted(terms.stream.n_features, feature_noun(terms.modality))
        source = sets.source + f", release {sets.release}" * bool(sets.release)
        source += " (Ashburner et al. 2000)" * source.startswith("Gene Ontology")
        priors.setdefault(source, []).append(f"{counted(len(sets.term_ids), 'term')} on {features}")
    yield "A term's activity is a weighted sum of its normalised features."
    yield from (f"From {source}, we scored {joined(scored)}." for source, scored in priors.items())
    if design.read_as is not None:
        n_read = len(np.unique(design.read_as[design.is_used]))
        yield f"Terms and programs were compared on a sample of {n_read:,} cells, weighted to stand for all."
    if is_ranked(design):
        yield "Terms were ranked in each cluster against all other cells, and not tested."
        return

    levels = "" if design.levels is None else f" within each “{design.levels.key}”"
    # The reference is not named, since it may be a patient.
    other = "the rest" if design.reference is None else "the reference group"
    what = f"Their difference between each group of “{design.groups.key}” and {other}"
    what = what if design.doses is None else f"Their trend along “{design.groups.key}”"
    what += levels + ", against that in the others," * design.is_interaction
    test = "with cells as the replicates, by the more cautious of Welch's and Student's t-tests"
    if design.samples is not None:
        test = f"on the means of the samples of “{design.samples.key}”, by a moderated t-test (Smyth 2004)"
    models = " ".join(analysis.table["design"].unique())
    test += ", paired where a sample was on both sides" * ("paired" in models)
    used = " ".join(re.findall("adjusted for [^;]*", models))
    if adjusted := [f"“{each.key}”" for each in design.adjustments if str(each.key) in used]:
        test += f", adjusted for {joined(adjusted)}" + " where that could be estimated" * (";" in models)
    yield f"{what} was tested {test}, after downsampling both sides to one library size where they differed."
    if "told apart" in models:
        yield "In at least one comparison, the groups coincided with the batches."
    yield (
        "A term was called only if its genes also led the changes of all genes, by a test of their ranks "
        "(Savage 1956), at a false discovery rate of 5% over all comparisons (Bogomolov and Heller 2018)."
    )
    others = {
        "programs": "programs by the same t-test",
        "proportions": "the log odds of cell types likewise (Phipson et al. 2022)",
        "genes": "genes by PyDESeq2 {} (Muzellec et al. 2023) on each sample's summed counts",
    }
    done = ["programs"] * bool(analysis.programs and analysis.programs.tested) + list(analysis.others)
    if done:
        tested = joined(others[name].format(version("pydeseq2") if name == "genes" else "") for name in done)
        yield f"We tested {tested}, each at the same rate over its table (Benjamini and Hochberg 1995)."
    programs = None if analysis.programs is None else analysis.programs.table
    if design.levels is not None and programs is not None and programs["padj"].isna().any():
        yield "A program was not tested in cells that hardly expressed its genes."
