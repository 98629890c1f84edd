#include "python/support/numbers.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace cuore {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::pair<std::string_view, DataType> kNames[] = {
    {"bool", {kDLBool, 8}},          {"int8", {kDLInt, 8}},
    {"int16", {kDLInt, 16}},         {"int32", {kDLInt, 32}},
    {"int64", {kDLInt, 64}},         {"uint8", {kDLUInt, 8}},
    {"uint16", {kDLUInt, 16}},       {"uint32", {kDLUInt, 32}},
    {"uint64", {kDLUInt, 64}},       {"float16", {kDLFloat, 16}},
    {"float32", {kDLFloat, 32}},     {"float64", {kDLFloat, 64}},
    {"complex64", {kDLComplex, 64}}, {"complex128", {kDLComplex, 128}},
    {"bfloat16", {kDLBfloat, 16}}};

// These name arrays' elements only, with DLPack's codes from 7 on: no value is converted to or from them.
constexpr std::string_view kEightBitFloats[] = {"float8_e3m4",     "float8_e4m3",     "float8_e4m3b11fnuz",
                                                "float8_e4m3fn",   "float8_e4m3fnuz", "float8_e5m2",
                                                "float8_e5m2fnuz", "float8_e8m0fnu"};

template <class T>
T load(const void* bits) {
  T value;
  std::memcpy(&value, bits, sizeof value);
  return value;
}

// The two 16-bit formats, which differ in where the exponent ends.
struct SmallFloat {
  int fraction_bits;

  static SmallFloat of(DataType type) { return {type.code == kDLBfloat ? 7 : 10}; }
  int least_exponent() const { return 2 - (1 << (14 - fraction_bits)); }
  unsigned infinity() const { return 0x7fffu >> fraction_bits << fraction_bits; }

  double decode(std::uint16_t bits) const {
    const unsigned magnitude = bits & 0x7fffu, one = 1u << fraction_bits;
    const int exponent = static_cast<int>(magnitude >> fraction_bits);
    double value = magnitude == infinity() ? INFINITY : NAN;
    if (magnitude < infinity())
      value = std::ldexp(exponent ? one + magnitude % one : magnitude,
                         std::max(exponent - 1, 0) + least_exponent() - fraction_bits);
    return bits >> 15 ? -value : value;
  }

  // Rounds once, straight from double. Empty if a finite value overflows.
  std::optional<std::uint16_t> encode(double value) const {
    unsigned magnitude = std::isnan(value) ? infinity() | 1u << (fraction_bits - 1) : infinity();
    if (std::isfinite(value)) {
      const int exponent = value == 0 ? least_exponent() : std::max(std::ilogb(value), least_exponent());
      const auto significand =
          static_cast<unsigned>(std::nearbyint(std::ldexp(std::fabs(value), fraction_bits - exponent)));
      magnitude = (static_cast<unsigned>(exponent - least_exponent()) << fraction_bits) + significand;
      if (magnitude >= infinity()) return {};
    }
    return static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? 0x8000u : 0u));
  }
};

Conversion write_real(double value, DataType type, std::byte* out) {
  if (type.bits == 64) {
    std::memcpy(out, &value, 8);
  } else if (type.bits == 32) {
    const auto narrow = static_cast<float>(value);
    if (std::isinf(narrow) && !std::isinf(value)) return Conversion::OutOfRange;
    std::memcpy(out, &narrow, 4);
  } else {
    const auto bits = SmallFloat::of(type).encode(value);
    if (!bits) return Conversion::OutOfRange;
    std::memcpy(out, &*bits, 2);
  }
  return Conversion::Done;
}

Conversion write_integer(const Number& number, DataType type, std::byte* out) {
  __int128 value = number.integer;
  if (number.kind != Number::Kind::Integer) {
    if (number.real != std::trunc(number.real)) return Conversion::NotWhole;
    if (std::fabs(number.real) > 0x1p64) return Conversion::OutOfRange;
    value = static_cast<__int128>(number.real);
  }
  const __int128 span = static_cast<__int128>(1) << (type.code == kDLBool ? 1 : type.bits);
  const __int128 least = type.code == kDLInt ? -span / 2 : 0;
  if (value < least || value >= least + span) return Conversion::OutOfRange;
  std::memcpy(out, &value, type.bits / 8u);
  return Conversion::Done;
}

}  // namespace

DataType dtype_named(std::string_view name) {
  for (const auto& [known, type] : kNames)
    if (known == name) return type;
  for (std::uint8_t i = 0; i < std::size(kEightBitFloats); ++i)
    if (kEightBitFloats[i] == name) return {static_cast<std::uint8_t>(kDLFloat8_e3m4 + i), 8};
  return {};
}

std::string name_of(DataType type) {
  for (const auto& [name, known] : kNames)
    if (known == type) return std::string(name);
  if (type.is_float8() && type.lanes == 1) return std::string(kEightBitFloats[type.code - kDLFloat8_e3m4]);
  return {};
}

DataType dtype_of_format(const char* format, std::size_t item_size) {
  std::string_view code = format ? format : "B";
  if (code.starts_with('@') || code.starts_with('=') || code.starts_with('<')) code.remove_prefix(1);
  const auto bits = static_cast<std::uint8_t>(item_size * 8);
  if (code == "Zf" || code == "Zd") return {kDLComplex, bits};
  if (code.size() != 1) return {};
  const auto among = [&](std::string_view codes) { return codes.find(code[0]) != codes.npos; };
  if (among("efd")) return {kDLFloat, bits};
  if (among("bhilqn")) return {kDLInt, bits};
  if (among("BHILQN")) return {kDLUInt, bits};
  return among("?") ? DataType{kDLBool, bits} : DataType{};
}

Number read_number(DataType type, const void* bits) {
  if (type.code == kDLComplex) {
    const DataType part{kDLFloat, static_cast<std::uint8_t>(type.bits / 2)};
    const void* second = static_cast<const std::byte*>(bits) + part.bits / 8;
    return {Number::Kind::Complex, 0, read_number(part, bits).real, read_number(part, second).real};
  }
  if (type.code == kDLFloat || type.code == kDLBfloat) {
    if (type.bits == 16)
      return {Number::Kind::Real, 0, SmallFloat::of(type).decode(load<std::uint16_t>(bits))};
    return {Number::Kind::Real, 0, type.bits == 32 ? load<float>(bits) : load<double>(bits)};
  }
  __int128 value = 0;
  std::memcpy(&value, bits, type.bits / 8u);
  if (type.code == kDLInt && value >> (type.bits - 1)) value -= static_cast<__int128>(1) << type.bits;
  return {Number::Kind::Integer, value};
}

Conversion write_number(const Number& number, DataType type, std::byte* out) {
  if (type.code != kDLComplex && number.kind == Number::Kind::Complex) return Conversion::NotReal;
  if (type.is_integer() || type.code == kDLBool) return write_integer(number, type, out);
  const double real =
      number.kind == Number::Kind::Integer ? static_cast<double>(number.integer) : number.real;
  if (type.code != kDLComplex) return write_real(real, type, out);
  const DataType part{kDLFloat, static_cast<std::uint8_t>(type.bits / 2)};
  const Conversion first = write_real(real, part, out);
  return first == Conversion::Done ? write_real(number.imaginary, part, out + part.bits / 8) : first;
}

}  // namespace cuore
