"""Textures and surfaces, and the opaque arrays behind them. `Device` creates them."""

from cuore.runtime.textures.arrays import MipmappedArray, OpaqueArray
from cuore.runtime.textures.objects import ResourceDescriptor, SurfaceObject, TextureObject
from cuore.runtime.textures.options import MipmappedArrayOptions, OpaqueArrayOptions, TextureObjectOptions

__all__ = [
    "MipmappedArray",
    "MipmappedArrayOptions",
    "OpaqueArray",
    "OpaqueArrayOptions",
    "ResourceDescriptor",
    "SurfaceObject",
    "TextureObject",
    "TextureObjectOptions",
]
