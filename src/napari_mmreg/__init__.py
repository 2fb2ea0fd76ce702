"""Multimodal medical image registration. World space is LPS millimetres; transforms map fixed points to moving ones."""

import lazy_loader

__version__ = "0.4.0"

# The public names are listed in __init__.pyi, and load on first use so that importing the package is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
