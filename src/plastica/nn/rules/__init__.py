"""Local learning rules for `CompetitiveConv`. A new rule is one file, and one line in `RULES`."""

from plastica.names import from_name
from plastica.nn.rules.base import Rule
from plastica.nn.rules.krotov_hopfield import KrotovHopfield
from plastica.nn.rules.sanger import Sanger
from plastica.nn.rules.shinozaki import Shinozaki
from plastica.nn.rules.softhebb import SoftHebb

__all__ = ["KrotovHopfield", "Rule", "Sanger", "Shinozaki", "SoftHebb"]

RULES: dict[str, type[Rule]] = {
    "shinozaki": Shinozaki,
    "softhebb": SoftHebb,
    "krotov-hopfield": KrotovHopfield,
    "sanger": Sanger,
}


def as_rule(rule: Rule | str) -> Rule:
    """Return the rule itself, or the one written as in a recipe: "sanger" or "softhebb(0.65)"."""
    return rule if isinstance(rule, Rule) else from_name(rule, RULES, "rule")
