"""How to draw a valid node of each operator. Importing this package loads every file in it."""

import importlib
import pkgutil

for each in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(each.name)
