"""Towers turn ids into vectors; interactions turn two sides' vectors into logits."""

from tfrecs.layers.branch import Branch
from tfrecs.layers.features import FeatureTower
from tfrecs.layers.graph import GraphTower
from tfrecs.layers.history import HistoryTower
from tfrecs.layers.interactions import MLP, Cosine, Dot, Interaction, Product
from tfrecs.layers.matching import BoughtTogether, Repeats
from tfrecs.layers.neighbourhood import Neighbourhood
from tfrecs.layers.sales import Sales
from tfrecs.layers.sequence import SequenceTower
from tfrecs.layers.stacked import StackedTower
from tfrecs.layers.towers import IdTower, Tower

__all__ = [
    "MLP",
    "BoughtTogether",
    "Branch",
    "Cosine",
    "Dot",
    "FeatureTower",
    "GraphTower",
    "HistoryTower",
    "IdTower",
    "Interaction",
    "Neighbourhood",
    "Product",
    "Repeats",
    "Sales",
    "SequenceTower",
    "StackedTower",
    "Tower",
]
