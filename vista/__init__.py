"""Online face clustering in long videos. The names that `__init__.pyi` lists are imported on first use."""

import lazy_loader

__version__ = "0.3.1"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
