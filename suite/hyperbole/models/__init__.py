"""The registry of hyperbole's RecBole models. A model's module, and torch, are imported on first access."""

from importlib import import_module

MODELS = {
    "DHCF": "Dual channel hypergraph collaborative filtering (Ji et al., 2020)",
    "HCR": "Hypergraph convolution for groups (Jia et al., 2021)",
    "HyperRec": "Next-item recommendation with sequential hypergraphs (Wang et al., 2020)",
    "ReCDR": "Relation expansion for two domains, reconstructed (Xu et al., 2021)",
    "AGREE": "Attention over a group's members (Cao et al., 2018)",
    "CMF": "Two domains' factorisations with one user table (Singh and Gordon, 2008)",
    "CoNet": "Two domains' towers with cross connections (Hu et al., 2018)",
    "GC-MC": "One graph convolution and a dense layer, trained with BPR (van den Berg et al., 2017)",
    "PinSage": "Two GraphSAGE layers, trained with BPR (Ying et al., 2018)",
    "Popularity": "The number of training users or groups of an item",
    "RP3beta": "A three-step random walk that needs no training (Paudel et al., 2016)",
}
"""The description of each model. Model `A-B` is the class `A_B` in the module `a_b`."""
FEATURED = ("DHCF", "HCR", "HyperRec", "ReCDR")
"""The models under test. The other models are their baselines."""


def __getattr__(name: str) -> type:
    if name.replace("_", "-") not in MODELS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{name.lower()}")
    return getattr(module, name)
