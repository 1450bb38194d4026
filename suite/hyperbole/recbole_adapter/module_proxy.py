"""A substitute for a module that RecBole imports. Other importers keep the original module."""

from types import ModuleType


class ModuleProxy(ModuleType):
    """Forwards attribute reads to `module`, except those in `replacements`."""

    def __init__(self, module: ModuleType, **replacements: object) -> None:
        super().__init__(module.__name__)
        vars(self).update(replacements, _module=module)

    def __getattr__(self, name: str) -> object:
        return getattr(self._module, name)
