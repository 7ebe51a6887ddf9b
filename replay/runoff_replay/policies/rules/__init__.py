"""The built-in rules. Each is written in one place, with its parameters, words and explanation.

To add one, write it in the module of its kind, and list it in that module's RULES.
Every tie goes to the earlier launch, which is the one that `argmax` finds first.
"""

from typing import Final

from runoff_replay.policies.rules import best_of, stopping, votes

_BUILT_IN: Final = (*best_of.RULES, *votes.RULES, *stopping.RULES)

RULES: Final = {rule.name: rule for rule in _BUILT_IN}
PARAMETERS: Final = {name: one for rule in _BUILT_IN for name, one in rule.parameters.items()}
