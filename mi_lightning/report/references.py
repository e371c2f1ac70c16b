"""The sources that the methods paragraph cites."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Reference:
    """`entry` is the line of the reference list, and `citation` the form within a sentence."""

    entry: str
    citation: str


@dataclass(frozen=True)
class Sentence:
    text: str
    references: tuple[Reference, ...] = ()


def cite_sources(template: str, *references: Reference) -> Sentence:
    """Fill each {} of `template` with a citation. The template must hold no text of the user's."""
    return Sentence(template.format(*(each.citation for each in references)), references)


CLUB = Reference(
    "Cheng, P., Hao, W., Dai, S., Liu, J., Gan, Z., & Carin, L. (2020). CLUB: A contrastive "
    "log-ratio upper bound of mutual information. ICML, 1779-1788. arXiv:2006.12013",
    "Cheng et al., 2020",
)
CLUSTER_JACKKNIFE = Reference(
    "MacKinnon, J. G., Nielsen, M. Ø., & Webb, M. D. (2023). Fast and reliable jackknife and "
    "bootstrap methods for cluster-robust inference. Journal of Applied Econometrics, 38(5), "
    "671-694. doi:10.1002/jae.2969",
    "MacKinnon et al., 2023",
)
FALSE_DISCOVERY_RATE = Reference(
    "Benjamini, Y., & Hochberg, Y. (1995). Controlling the false discovery rate: A practical and "
    "powerful approach to multiple testing. Journal of the Royal Statistical Society B, 57(1), "
    "289-300. doi:10.1111/j.2517-6161.1995.tb02031.x",
    "Benjamini & Hochberg, 1995",
)
GAUSSIAN_COPULA = Reference(
    "Ince, R. A. A., Giordano, B. L., Kayser, C., Rousselet, G. A., Gross, J., & Schyns, P. G. "
    "(2017). A statistical framework for neuroimaging data analysis based on mutual information "
    "estimated via a Gaussian copula. Human Brain Mapping, 38(3), 1541-1573. "
    "doi:10.1002/hbm.23471",
    "Ince et al., 2017",
)
GEMAPS = Reference(
    "Eyben, F., Scherer, K. R., Schuller, B. W., et al. (2016). The Geneva Minimalistic Acoustic "
    "Parameter Set (GeMAPS) for voice research and affective computing. IEEE Transactions on "
    "Affective Computing, 7(2), 190-202. doi:10.1109/TAFFC.2015.2457417",
    "Eyben et al., 2016",
)
HOLM = Reference(
    "Holm, S. (1979). A simple sequentially rejective multiple test procedure. Scandinavian "
    "Journal of Statistics, 6(2), 65-70.",
    "Holm, 1979",
)
INFORMATION_GAP = Reference(
    "Chen, R. T. Q., Li, X., Grosse, R. B., & Duvenaud, D. K. (2018). Isolating sources of "
    "disentanglement in variational autoencoders. NeurIPS, 31. arXiv:1802.04942",
    "Chen et al., 2018",
)
KSG = Reference(
    "Kraskov, A., Stögbauer, H., & Grassberger, P. (2004). Estimating mutual information. "
    "Physical Review E, 69(6), 066138. doi:10.1103/PhysRevE.69.066138",
    "Kraskov et al., 2004",
)
LIBROSA = Reference(
    "McFee, B., Raffel, C., Liang, D., Ellis, D. P. W., McVicar, M., Battenberg, E., & Nieto, O. "
    "(2015). librosa: Audio and music signal analysis in Python. Proceedings of the 14th Python "
    "in Science Conference, 18-25. doi:10.25080/Majora-7b98e3ed-003",
    "McFee et al., 2015",
)
MAX_STATISTIC = Reference(
    "Westfall, P. H., & Young, S. S. (1993). Resampling-Based Multiple Testing: Examples and "
    "Methods for p-Value Adjustment. Wiley.",
    "Westfall & Young, 1993",
)
MINE = Reference(
    "Belghazi, M. I., Baratin, A., Rajeswar, S., Ozair, S., Bengio, Y., Courville, A., & Hjelm, "
    "R. D. (2018). Mutual information neural estimation. ICML, 531-540. arXiv:1801.04062",
    "Belghazi et al., 2018",
)
MOVER = Reference(
    "Zou, G. Y., & Donner, A. (2008). Construction of confidence limits about effect measures: A "
    "general approach. Statistics in Medicine, 27(10), 1693-1702. doi:10.1002/sim.3095",
    "Zou & Donner, 2008",
)
OPENSMILE = Reference(
    "Eyben, F., Wöllmer, M., & Schuller, B. (2010). openSMILE: The Munich versatile and fast "
    "open-source audio feature extractor. ACM Multimedia, 1459-1462. doi:10.1145/1873951.1874246",
    "Eyben et al., 2010",
)
PARSELMOUTH = Reference(
    "Jadoul, Y., Thompson, B., & de Boer, B. (2018). Introducing Parselmouth: A Python interface "
    "to Praat. Journal of Phonetics, 71, 1-15. doi:10.1016/j.wocn.2018.07.001",
    "Jadoul et al., 2018",
)
PERMUTATION_INFERENCE = Reference(
    "Winkler, A. M., Ridgway, G. R., Webster, M. A., Smith, S. M., & Nichols, T. E. (2014). "
    "Permutation inference for the general linear model. NeuroImage, 92, 381-397. "
    "doi:10.1016/j.neuroimage.2014.01.060",
    "Winkler et al., 2014",
)
PRAAT = Reference(
    "Boersma, P., & Weenink, D. Praat: Doing phonetics by computer [Computer program]. "
    "https://www.praat.org",
    "Boersma & Weenink",
)
