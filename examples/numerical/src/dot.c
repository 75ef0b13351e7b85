#include "dot.h"

float dot(const float *a, const float *b, size_t n, size_t stride) {
  float sum = 0;
  for (size_t i = 0; i < n; i++)
    sum += a[i * stride] * b[i * stride];
  return sum;
}
