"""The methods, for `fit`, and the parts to build your own.

Each method is a frozen dataclass whose fields are also command-line flags.
"""

from uqjax.methods.base import Method
from uqjax.methods.batch_ensemble import BatchEnsemble
from uqjax.methods.deep_ensemble import DeepEnsemble
from uqjax.methods.deterministic import Deterministic
from uqjax.methods.forward import Forward
from uqjax.methods.laplace import Laplace
from uqjax.methods.mc_dropconnect import MCDropConnect
from uqjax.methods.mc_dropout import MCDropout
from uqjax.methods.mcsd import MCSD
from uqjax.methods.plan import Plan
from uqjax.methods.registry import register
from uqjax.methods.sbn import SBN
from uqjax.methods.sngp import SNGP
from uqjax.methods.start import Start
from uqjax.methods.sub_ensemble import SubEnsemble
from uqjax.methods.swag import SWAG
from uqjax.models.noise import Noise, Variables
from uqjax.options import option

__all__ = [
    "MCSD",
    "SBN",
    "SNGP",
    "SWAG",
    "BatchEnsemble",
    "DeepEnsemble",
    "Deterministic",
    "Forward",
    "Laplace",
    "MCDropConnect",
    "MCDropout",
    "Method",
    "Noise",
    "Plan",
    "Start",
    "SubEnsemble",
    "Variables",
    "option",
    "register",
]

for _method in (
    *(Deterministic, MCSD, MCDropout, MCDropConnect, SBN, DeepEnsemble, SubEnsemble),
    *(BatchEnsemble, SWAG, Laplace, SNGP),
):
    register(_method)
