#pragma once

#include <stddef.h>

#define DOT_MAX_LENGTH 257

/* The sum of a[i * stride] * b[i * stride] for i below n, added in any order. */
float dot(const float *a, const float *b, size_t n, size_t stride);
