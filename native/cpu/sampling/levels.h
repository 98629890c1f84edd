// Chooses a mipmap's level of detail, in 256ths of a level.
#pragma once

#include "cpu/sampling/addressing.h"

namespace cuore::sampling {
namespace {

inline Ints to_level(Floats level) { return truncated(limited(level, 64.f) * static_cast<float>(kWhole)); }

// Keeps within the texture's clamps, of which the lower wins, and within its levels.
inline Ints clamp_level(const Descriptor& texture, Ints level) {
  level = greater(lesser(level, to_level(all(texture.max_level))), to_level(all(texture.min_level)));
  return clamped(level, Ints{}, all((texture.levels - 1) * kWhole));
}

// Keeps that many significant bits.
inline Floats cut_to(int bits, Floats value) { return from_bits(bits_of(value) & -(1 << (24 - bits))); }

// The binary logarithm of the middle of the 9-bit interval that holds `length`.
inline Ints level_of(Floats length) {
  const Floats mantissa = from_bits((bits_of(length) & 0x7f'8000) | 0x3f80'4000);
  const Floats u = (mantissa - 1.f) / (mantissa + 1.f), square = u * u;
  const Floats series = u * (2.88539f + square * (0.961797f + square * (0.577078f + square * 0.45f)));
  return ((bits_of(length) >> 23 & 0xff) - 127) * kWhole +
         truncated(series * static_cast<float>(kWhole) + .5f);
}

// How far a sample moves from one pixel to the next, in texels of level 0.
struct Slope {
  Floats along[3];

  Slope plus(const Slope& other, float sign) const {
    Slope sum;
    repeat<3>([&](unsigned axis) {
      sum.along[axis] = cut_to(11, along[axis] + sign * other.along[axis]) * (11.f / 16);
    });
    return sum;
  }

  // The texture unit takes no square root.
  Floats length() const {
    const Floats x = magnitude(along[0]), y = magnitude(along[1]), z = magnitude(along[2]);
    const Floats most = greater(greater(x, y), z), least = lesser(lesser(x, y), z);
    const Floats middle = greater(lesser(x, y), lesser(greater(x, y), z));
    return cut_to(11, most + middle * (11.f / 32) + least * .25f);
  }
};

// A pixel's footprint, by the longest of its sides and diagonals.
struct Ellipse {
  Slope major;
  Floats length, width;

  Ellipse(const Slope& across, const Slope& down) : major(across), length(across.length()) {
    const Slope others[] = {down, across.plus(down, 1), across.plus(down, -1)};
    for (const Slope& other : others) {
      const Floats own = other.length();
      repeat<3>(
          [&](unsigned axis) { major.along[axis] = own > length ? other.along[axis] : major.along[axis]; });
      length = greater(own, length);
    }
    width = magnitude(across.along[0] * down.along[1] - across.along[1] * down.along[0]) / length;
  }
};

}  // namespace
}  // namespace cuore::sampling
