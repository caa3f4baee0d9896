"""Keeps a loaded policy's gin bindings apart from the bindings of a training run.

gin's configuration is global, but its current scope belongs to a thread. So each policy binds its
settings under a scope of its own, which a run neither reads nor clears.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import gin

from atari_dqn.config.parsing import Reference, map_leaves, parse_value

POLICY_SCOPE_PREFIX = "atari_dqn_policy_"


def bind_in_scope(settings: Mapping[str, str]) -> list[str]:
    """Binds `settings`, gin values by name, and returns their scope for `gin.config_scope`.

    Settings of unregistered configurables are skipped, since nothing can call those.
    """
    if not settings:
        return []
    scope = POLICY_SCOPE_PREFIX + hashlib.sha256(repr(settings).encode()).hexdigest()[:16]

    def add_scope(leaf: Any) -> Any:
        is_reference = isinstance(leaf, Reference)
        return Reference(f"{scope}/{leaf.name}", leaf.is_called) if is_reference else leaf

    with gin.unlock_config():
        for name, text in settings.items():
            value = map_leaves(add_scope, parse_value(text))
            gin.parse_config(f"{scope}/{name} = {value!r}", skip_unknown=True)
    return [scope]


def clear_run_bindings() -> None:
    """Is `gin.clear_config()`, except that it keeps the bindings of policies."""
    for key in list(gin.config._CONFIG):
        if not key[0].startswith(POLICY_SCOPE_PREFIX):
            del gin.config._CONFIG[key]
    gin.config._OPERATIVE_CONFIG.clear()
    gin.config._SINGLETONS.clear()
