// The AMDGPU instructions that ocml computes with. Where the hardware approximates, these give the
// nearest value, so a math function's error here is that of ocml's algorithm alone.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <iterator>

namespace {

// The fraction of 2/pi, most significant word first.
constexpr uint64_t TWO_OVER_PI[] = {
    0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
    0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484,
    0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F,
    0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B,
    0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB, 0xF0CFBC209AF4361D,
};

uint64_t bit_of_two_over_pi(unsigned place) {
  return place / 64 < std::size(TWO_OVER_PI) ? TWO_OVER_PI[place / 64] >> (63 - place % 64) & 1 : 0;
}

// The float32 transcendental unit takes and gives no denormals.
float flush(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0f, x) : x; }

}  // namespace

extern "C" {

float amdgcn_rcp_f32(float x) { return flush(1 / flush(x)); }
float amdgcn_rsq_f32(float x) { return 1 / std::sqrt(double(flush(x))); }
float amdgcn_sqrt_f32(float x) { return std::sqrt(flush(x)); }
float amdgcn_log_f32(float x) { return std::log2(flush(x)); }
float amdgcn_exp2_f32(float x) { return flush(std::exp2(x)); }
double amdgcn_rcp_f64(double x) { return 1 / x; }
double amdgcn_rsq_f64(double x) { return 1 / std::sqrt(x); }

float amdgcn_fmed3_f32(float a, float b, float c) {
  if (std::isnan(a) || std::isnan(b) || std::isnan(c)) return std::fmin(std::fmin(a, b), c);
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

// V_TRIG_PREOP_F64: 53 bits of 2/pi, from the place that reducing x needs.
double amdgcn_trig_preop_f64(double x, uint32_t segment) {
  const int exponent = std::bit_cast<uint64_t>(x) >> 52 & 0x7FF;
  const int shift = segment % 32 * 53 + std::max(exponent - 1077, 0);
  uint64_t bits = 0;
  for (int place = shift; place < shift + 53; place++) bits = bits << 1 | bit_of_two_over_pi(place);
  return std::ldexp(double(bits), (exponent >= 1968 ? 128 : 0) - 53 - shift);
}

}  // extern "C"
