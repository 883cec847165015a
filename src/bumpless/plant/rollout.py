"""How a plant file says that new versions are rolled out."""

from bumpless.yamlfile import Section


class RolloutRules(Section):
    require_sign_off: bool = False
