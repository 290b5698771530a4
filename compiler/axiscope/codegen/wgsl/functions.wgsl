// What WGSL lacks or defines too loosely. A kernel gets the paragraphs whose first function it calls.
// In a name that ends in `_T`, T stands for any integer type.

// A driver may assume that no value is NaN or infinite, and may fuse and reorder arithmetic. It cannot see that
// `opaque` is zero, so it knows nothing about a float that has passed through here.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits | opaque); }

fn keep(x: f32) -> f32 { return from_bits(bitcast<u32>(x)); }

fn magnitude(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }

fn sign_bit(x: f32) -> u32 { return bitcast<u32>(x) & 0x80000000u; }

fn is_nan(x: f32) -> bool { return magnitude(x) > 0x7f800000u; }

fn is_finite(x: f32) -> bool { return magnitude(x) < 0x7f800000u; }

fn infinity() -> f32 { return from_bits(0x7f800000u); }

fn nan() -> f32 { return from_bits(0x7fc00000u); }

fn negative(x: f32) -> f32 { return from_bits(bitcast<u32>(x) ^ 0x80000000u); }

fn add(x: f32, y: f32) -> f32 { return keep(x) + keep(y); }

fn subtract(x: f32, y: f32) -> f32 { return keep(x) + negative(y); }

fn multiply(x: f32, y: f32) -> f32 { return keep(x) * keep(y); }

// Division may go through a reciprocal, which underflows for the largest divisors.
fn divide(x: f32, y: f32) -> f32 {
  let scale = select(1.0f, 0.25f, magnitude(y) > 0x7e800000u);
  return negative(x * scale) / keep(-y * scale);
}

fn ordered(x: f32, y: f32) -> bool { return max(magnitude(x), magnitude(y)) <= 0x7f800000u; }

fn less(x: f32, y: f32) -> bool { return ordered(x, y) & (x < y); }

fn less_equal(x: f32, y: f32) -> bool { return ordered(x, y) & (x <= y); }

fn equal(x: f32, y: f32) -> bool { return ordered(x, y) & (x == y); }

fn not_equal(x: f32, y: f32) -> bool { return !equal(x, y); }

fn maximum(x: f32, y: f32) -> f32 { return select(x, y, is_nan(y) | less(x, y)); }

fn minimum(x: f32, y: f32) -> f32 { return select(x, y, is_nan(y) | less(y, x)); }

fn square_root(x: f32) -> f32 {
  return select(select(x, sqrt(x), is_finite(x) & (x != 0.0f)), nan(), less(x, 0.0f));
}

fn power_of_two(n: f32) -> f32 { return bitcast<f32>((i32(n) + 127) << 23u); }

// Drops the last `count` bits, rounding ties to even.
fn round_bits(bits: u32, count: u32) -> u32 {
  return (bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count;
}

fn from_bfloat16(bits: u32) -> f32 { return bitcast<f32>(bits << 16u); }

fn to_bfloat16(x: f32) -> u32 { return select(round_bits(bitcast<u32>(x), 16u), 0x7fc0u, is_nan(x)); }

// The built-in conversions of float16 may flush subnormals, and round as they like.
fn from_float16(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  return bitcast<f32>(select(normal, bitcast<u32>(f32(size) * 0x1p-24f), size < 0x400u) | ((bits >> 15u) << 31u));
}

fn to_float16(x: f32) -> u32 {
  let normal = min(round_bits(magnitude(x) - 0x38000000u, 13u), 0x7c00u);
  let size = select(normal, u32(round(abs(x) * 0x1p24f)), magnitude(x) < 0x38800000u);
  return select(size | (sign_bit(x) >> 16u), 0x7e00u, is_nan(x));
}

// |x| = significand(x) · 2^(exponent(x) - 150)
fn significand(x: f32) -> u64 { return u64(min(magnitude(x), (magnitude(x) & 0x7fffffu) | 0x800000u)); }

fn exponent(x: f32) -> i32 { return max(i32(magnitude(x) >> 23u), 1); }

// Long division, 40 bits at a time, is exact. `x % y` is not. Loops are scarce on lavapipe, so here are none.
fn remainder(x: f32, y: f32) -> f32 {
  let divisor = max(significand(y), 1lu);
  let shift = exponent(x) - exponent(y);
  var rest = shifted_rest(significand(x), shift, divisor);
  rest = shifted_rest(shifted_rest(rest, shift - 40, divisor), shift - 80, divisor);
  rest = shifted_rest(shifted_rest(rest, shift - 120, divisor), shift - 160, divisor);
  rest = shifted_rest(shifted_rest(rest, shift - 200, divisor), shift - 240, divisor);
  let size = multiply(f32(u32(rest)) * 0x1p-23f, bitcast<f32>(exponent(y) << 23u));
  let result = select(from_bits(bitcast<u32>(size) | sign_bit(x)), x, magnitude(x) < magnitude(y));
  return select(nan(), result, is_finite(x) & less(0.0f, abs(y)));
}
fn shifted_rest(x: u64, shift: i32, divisor: u64) -> u64 { return (x << u32(clamp(shift, 0, 40))) % divisor; }

fn floor_mod(x: f32, y: f32) -> f32 {
  let rest = remainder(x, y);
  return select(rest, add(rest, y), (sign_bit(rest) != sign_bit(y)) & (magnitude(rest) != 0u));
}

// Division may be a little off, so a quotient that was rounded up to a whole number, or down from one, is settled by
// the exact remainder.
fn floor_divide(x: f32, y: f32) -> f32 {
  let rest = remainder(x, y);
  let wraps = (sign_bit(rest) != sign_bit(y)) & (magnitude(rest) != 0u);
  return select(round(divide(subtract(x, rest), y)) - f32(wraps), divide(x, y), magnitude(y) == 0u);
}

// The leading 12 bits. The product of two such numbers is exact.
fn head(x: f32) -> f32 { return from_bits(bitcast<u32>(x) & 0xfffff000u); }

// log |x| as a head and a tail, together good to 28 bits. With |x| = 2^e · m, log m = 2 atanh((m - 1) / (m + 1)).
fn long_log(x: f32) -> vec2f {
  let bits = bitcast<i32>(f32(u32(significand(x))));
  let carry = (bits - 0x3f3504f3) >> 23u;
  let m = bitcast<f32>(bits - (carry << 23u));
  let e = f32(carry + exponent(x) - 150);
  let s = divide(m - 1.0f, m + 1.0f);
  let sum = head(m + 1.0f);
  let excess = subtract(subtract(m - 1.0f, head(s) * sum), head(s) * subtract(m, sum - 1.0f));
  let z = s * s;
  let series = s * z * (1.0f / 3 + z * (1.0f / 5 + z * (1.0f / 7 + z * (1.0f / 9 + z / 11))));
  let tail = 2.0f * (divide(excess, m + 1.0f) + series) - e * 2.1219444e-4f;
  let first = head(e * 0.693359375f + 2.0f * s + tail);
  return vec2f(first, add(add(subtract(e * 0.693359375f, first), 2.0f * head(s)), tail));
}

fn logarithm(x: f32) -> f32 {
  let parts = long_log(x);
  let result = select(select(x, add(parts.x, parts.y), is_finite(x)), nan(), sign_bit(x) != 0u);
  return select(result, negative(infinity()), magnitude(x) == 0u);
}

// e^(first + second) = 2^n · e^r
fn long_exp(first: f32, second: f32) -> f32 {
  let n = round((first + second) * 1.442695f);
  let r = add(subtract(first, n * 0.693359375f), second + n * 2.1219444e-4f);
  let late = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r / 5040));
  let series = add(1.0f, r + r * r * (0.5f + r * (1.0f / 6 + r * late)));
  return multiply(multiply(series, power_of_two(floor(n / 2))), power_of_two(ceil(n / 2)));
}

// Small whole powers are products, so that 3^2 is exactly 9. The special cases are those of C.
fn power(x: f32, y: f32) -> f32 {
  let parts = long_log(x);
  let is_whole = equal(floor(y), y);
  let is_odd = is_whole & (floor(y * 0.5f) != y * 0.5f);
  var size = long_exp(head(y) * parts.x, subtract(y, head(y)) * parts.x + y * parts.y);
  let is_extreme = !is_finite(x) | (magnitude(x) == 0u) | !less(abs(y * add(parts.x, parts.y)), 150.0f);
  size = select(size, select(0.0f, infinity(), (abs(x) > 1.0f) == (y > 0.0f)), is_extreme);
  size = select(size, 1.0f, equal(abs(x), 1.0f));
  var result = select(size, negative(size), is_odd & (sign_bit(x) != 0u));
  result = select(result, nan(), !ordered(x, y) | (less(x, 0.0f) & is_finite(x) & !is_whole));
  result = select(result, small_power(x, u32(y)), is_whole & (y >= 0.0f) & (y < 16.0f));
  return select(result, 1.0f, equal(x, 1.0f));
}
fn small_power(x: f32, n: u32) -> f32 {
  let square = multiply(x, x);
  let fourth = multiply(square, square);
  let low = multiply(select(1.0f, x, (n & 1u) != 0u), select(1.0f, square, (n & 2u) != 0u));
  let high = multiply(select(1.0f, fourth, (n & 4u) != 0u), select(1.0f, fourth * fourth, (n & 8u) != 0u));
  return multiply(low, high);
}

// sin(|x| + quarters · π/2). The angle is reduced in integers, by the 96 bits of 2/π that matter at its exponent.
fn shifted_sine(x: f32, quarters: u32) -> f32 {
  let place = u32(max(exponent(x) - 120, 0));
  let m = significand(x);
  let turns = ((m * pi_bits(place)) << 32u) + m * pi_bits(place + 32u) + ((m * pi_bits(place + 64u)) >> 32u);
  let is_small = magnitude(x) < 0x3f000000u;
  let quadrant = select(u32((turns + (1lu << 61u)) >> 62u), 0u, is_small) + quarters;
  let r = select(f32(i64(turns << 2u)) * 8.5153039e-20f, abs(x), is_small);
  let z = r * r;
  let odd = r + r * z * (-1.0f / 6 + z * (1.0f / 120 + z * (-1.0f / 5040 + z / 362880)));
  let even = 1.0f + z * (-0.5f + z * (1.0f / 24 + z * (-1.0f / 720 + z * (1.0f / 40320 - z / 3628800))));
  let size = select(odd, even, (quadrant & 1u) != 0u);
  return select(nan(), select(size, -size, (quadrant & 2u) != 0u), is_finite(x));
}
fn pi_bits(place: u32) -> u64 {
  var words = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
  return (((u64(words[place / 32u]) << 32u) | u64(words[place / 32u + 1u])) << (place % 32u)) >> 32u;
}

fn sine(x: f32) -> f32 { return from_bits(bitcast<u32>(shifted_sine(x, 0u)) ^ sign_bit(x)); }

fn cosine(x: f32) -> f32 { return shifted_sine(x, 1u); }

// Mesa 22.3 gets signed comparisons wrong when it can see that a side has been widened.
fn widen_i32(x: i32) -> i64 { return i64(x) + i64(opaque); }

fn widen_u32(x: u32) -> u64 { return u64(x) + u64(opaque); }

fn divide_T(x: T, y: T) -> T { return select(x / y, T(0), y == T(0)); }

fn remainder_T(x: T, y: T) -> T { return select(x - x / y * y, T(0), y == T(0)); }

fn rounded_up_T(x: T, y: T) -> T { return T((remainder_T(x, y) != T(0)) & ((x ^ y) < T(0))); }

fn floor_divide_T(x: T, y: T) -> T { return divide_T(x, y) - rounded_up_T(x, y); }

fn floor_mod_T(x: T, y: T) -> T { return remainder_T(x, y) + y * rounded_up_T(x, y); }

// By squaring. The state is the result, the square and the bits of the exponent that are left.
fn power_T(x: T, y: T) -> T {
  let state = sixteen_T(sixteen_T(sixteen_T(sixteen_T(vec3(T(1), x, y)))));
  return select(state.x, T(0), (y < T(0)) & (abs(x) != T(1)));
}
fn sixteen_T(state: vec3<T>) -> vec3<T> { return four_T(four_T(four_T(four_T(state)))); }
fn four_T(state: vec3<T>) -> vec3<T> { return one_T(one_T(one_T(one_T(state)))); }
fn one_T(state: vec3<T>) -> vec3<T> {
  return vec3(state.x * select(T(1), state.y, (state.z & T(1)) != T(0)), state.y * state.y, state.z >> 1u);
}
