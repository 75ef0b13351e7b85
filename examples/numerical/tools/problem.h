/* An item is "LENGTH SPREAD SEED": ROWS pairs of vectors, with exponents from 0 to -SPREAD. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 32 };

struct problem {
  size_t length;
  uint32_t spread, state;
};

static void fail(const char *what, const char *path) {
  fprintf(stderr, "error: %s: %s\n", path, what);
  exit(1);
}

static struct problem read_problem(const char *path) {
  struct problem p;
  FILE *file = fopen(path, "r");
  if (!file || fscanf(file, "%zu %u %u", &p.length, &p.spread, &p.state) != 3 || !p.length ||
      p.spread > 31)
    fail("expected LENGTH SPREAD SEED, with LENGTH from 1 and SPREAD to 31", path);
  fclose(file);
  return p;
}

static uint32_t next_bits(struct problem *p) {
  p->state = p->state * 1664525u + 1013904223u;
  return p->state >> 8;
}

static float next_value(struct problem *p) {
  float fraction = (float)next_bits(p) / (1 << 23) - 1;
  return fraction / (1u << next_bits(p) % (p->spread + 1));
}

static void write_rows(const char *path, const float *rows) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(rows, sizeof *rows, ROWS, file) != ROWS || fclose(file))
    fail("cannot be written", path);
}
