#define EXP2 __builtin_amdgcn_exp2f

// https://github.com/ROCm/aiter/issues/4288
// AITER's dynamic quantisation divided by a row's scale, which is zero for a row of zeros.
// nan 1 x 64 on gfx942
CASE(row_of_zeros_has_a_scale_of_zero) {
  float *row = (float *)out, largest = BUG(0, 1e-10f);
  for (int k = 0; k < SIZE; k++) largest = __builtin_fmaxf(largest, __builtin_fabsf(row[k]));
  float scale = largest / 240;
  row[100 + LOCAL] = row[LOCAL] * (1 / scale); // HERE
}

// https://github.com/ROCm/aotriton/issues/47
// AOTriton's attention masked scores with minus infinity and then scaled them, perhaps by zero.
// nan 1 x 64 on gfx942
CASE(masked_score_times_a_scale_of_zero) {
  float scale = n - 1000, score = in[LOCAL], masked = -__builtin_inff();
  bool inside = LOCAL < 50;
  asm volatile("" : "+v"(masked));
  score = BUG((inside ? score : masked) * scale, inside ? score * scale : masked); // HERE
  ((float *)out)[LOCAL] = EXP2(score);
}

// https://github.com/ROCm/aotriton/issues/54
// AOTriton rounded a row's scaled maximum but fused the product it was taken from: exp2 overflowed.
// nan 1 x 64 on gfx942
CASE(fused_product_exceeds_its_rounded_maximum) {
  float input = 132120 + n, score = input * input, scale = 0.36067376f;
  float scaled = score * scale, largest = scaled;
  asm volatile("" : "+v"(scaled), "+v"(largest)); // Keeps both rounded.
  float shifted = BUG(__builtin_fmaf(score, scale, -largest), scaled - largest);
  ((float *)out)[LOCAL] = EXP2(shifted); // HERE
}

// https://github.com/triton-lang/triton/pull/8551
// Triton's fast tanh for AMD was a quotient of two exponentials, which both overflow for a large x.
// nan 1 x 64 on gfx942
CASE(tanh_as_infinity_over_infinity) {
  float power = 2 * 1.442695f * in[LOCAL];
  float tanh = BUG((EXP2(power) - 1) / (EXP2(power) + 1), 1 - 2 / (EXP2(power) + 1)); // HERE
  ((float *)out)[LOCAL] = tanh;
}
