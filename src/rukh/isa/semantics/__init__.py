"""What each instruction means. Importing this package fills `rukh.isa.catalog`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
