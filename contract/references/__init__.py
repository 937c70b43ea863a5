"""The bundled suite's references, for any contract: `from contract.references.experts import up_relu2`.

They import each other through this package, so a user's own `activations.py` and the bundled one stay apart.
"""

from contract.spec.paths import bundled_suite

__path__ = [str(bundled_suite() / "references")]
