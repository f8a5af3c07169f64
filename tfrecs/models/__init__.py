"""Models: towers, an interaction and a head, each with its default recipe."""

from tfrecs.models.choice import auto
from tfrecs.models.deepcf import DMF, CFNet, CFNetML, CFNetRL
from tfrecs.models.neighbourhood import KNI, NI
from tfrecs.models.neuralcf import GMF, MF, MLP, NeuMF
from tfrecs.models.popularity import Popularity
from tfrecs.models.recommender import Recommender
from tfrecs.models.saving import load
from tfrecs.models.seqcfnet import SeqCFNet

__all__ = [
    "DMF",
    "GMF",
    "KNI",
    "MF",
    "MLP",
    "NI",
    "CFNet",
    "CFNetML",
    "CFNetRL",
    "NeuMF",
    "Popularity",
    "Recommender",
    "SeqCFNet",
    "auto",
    "load",
]
