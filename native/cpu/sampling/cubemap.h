// Directions, and the faces of a cubemap: +x, -x, +y, -y, +z and -z.
#pragma once

#include "cpu/sampling/addressing.h"

namespace cuore::sampling {
namespace {

// A direction as one face sees it. The face spans -`major` to `major` in `s` and `t`.
template <class Vector>
struct OnFace {
  Vector s, t, major;
};

// On a tie z wins, and then y.
template <class Vector>
Ints face_of(const Vector (&direction)[3]) {
  const auto [x, y, z] = direction;
  const Ints is_z = magnitude(z) >= greater(magnitude(x), magnitude(y)), is_y = magnitude(y) >= magnitude(x);
  return is_z ? 4 - (z < 0) : is_y ? 2 - (y < 0) : -(x < 0);
}

template <class Vector>
OnFace<Vector> project(Ints face, const Vector (&direction)[3]) {
  const auto [x, y, z] = direction;
  const Vector major = face < 2 ? x : face < 4 ? y : z;
  return {face == 0   ? -z
          : face == 1 ? z
          : face == 5 ? -x
                      : x,
          face == 2   ? z
          : face == 3 ? -z
                      : -y,
          (face & 1) != 0 ? -major : major};
}

// Where a direction falls on the face's plane, as if the faces around it were laid flat. The face spans -1
// to 1.
inline OnFace<Floats> unfold(OnFace<Floats> seen) {
  const Floats largest = greater(greater(magnitude(seen.s), magnitude(seen.t)), magnitude(seen.major));
  const auto flat = [&](Floats at) {
    const Floats beyond = magnitude(at) == largest ? largest - seen.major : Floats{};
    return (at < 0.f ? at - beyond : at + beyond) / largest;
  };
  return {flat(seen.s), flat(seen.t), all(1.f)};
}

// The four texels around a place, of which those beyond an edge come from the next face. Beyond a corner
// there is none, and the other three share its weight. Each of `is_corner` says where that was so.
inline void seamless_taps(Tap* taps, Ints (&is_corner)[4], const Image& image, Ints face, Ints total, Ints x,
                          Ints y) {
  const Ints size = image.size[0];
  square_taps(taps, Ints{}, Ints{}, Ints{}, total, span_at(x, size, kBorder, false),
              span_at(y, size, kBorder, false));
  Ints spare{};
  for (int tap = 0; tap < 4; ++tap) {
    // In half texels from the cube's centre, where a texel beyond an edge lies further out than the face.
    const Ints s = 2 * ((x >> kFractionBits) + tap % 2) + 1 - size;
    const Ints t = 2 * ((y >> kFractionBits) + tap / 2) + 1 - size, major = (face & 1) != 0 ? -size : size;
    const Ints direction[3] = {face < 2    ? major
                               : face == 5 ? -s
                                           : s,
                               face >> 1 == 1 ? major : -t,
                               face == 0   ? -s
                               : face == 1 ? s
                               : face == 2 ? t
                               : face == 3 ? -t
                                           : major};
    const Ints next = face_of(direction);
    const OnFace<Ints> there = project(next, direction);
    const auto index = [&](Ints at) { return clamped((at + size) >> 1, Ints{}, size - 1); };
    taps[tap].index = image.start + next * image.slice() + index(there.t) * image.pitch + index(there.s);
    taps[tap].is_border = Ints{};
    is_corner[tap] = lesser(magnitude(s), magnitude(t)) > size;
    spare += is_corner[tap] & taps[tap].weight;
  }
  const Ints third = ((spare + 1) * 21846) >> 16;
  for (int tap = 0; tap < 4; ++tap)
    taps[tap].weight =
        is_corner[tap] ? Ints{} : taps[tap].weight + (is_corner[3 - tap] ? spare - 2 * third : third);
}

}  // namespace
}  // namespace cuore::sampling
