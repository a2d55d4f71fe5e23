"""The methods, for `fit`, and the parts to build your own.

Each method is a frozen dataclass whose fields are also command-line flags.
"""

from uqjax.methods.base import Method
from uqjax.methods.deep_ensemble import DeepEnsemble
from uqjax.methods.deterministic import Deterministic
from uqjax.methods.mc_dropconnect import MCDropConnect
from uqjax.methods.mc_dropout import MCDropout
from uqjax.methods.mcsd import MCSD
from uqjax.methods.registry import register
from uqjax.methods.sbn import SBN
from uqjax.methods.sub_ensemble import SubEnsemble
from uqjax.models.noise import Noise
from uqjax.options import option

__all__ = [
    "MCSD",
    "SBN",
    "DeepEnsemble",
    "Deterministic",
    "MCDropConnect",
    "MCDropout",
    "Method",
    "Noise",
    "SubEnsemble",
    "option",
    "register",
]

for _method in (Deterministic, MCSD, MCDropout, MCDropConnect, SBN, DeepEnsemble, SubEnsemble):
    register(_method)
