/* Runs the library on one item. Exit 3 declines an item that is too long for it. */
#include "dot.h"
#include "problem.h"

int main(int argc, char **argv) {
  if (argc != 4 || atoi(argv[1]) < 1)
    fail("takes STRIDE INPUT OUTPUT", argv[0]);
  size_t stride = atoi(argv[1]);
  struct problem p = read_problem(argv[2]);
  if (p.length > DOT_MAX_LENGTH)
    return 3;

  /* No room to spare, so that a sanitizer sees any read past the last element. */
  size_t size = (p.length - 1) * stride + 1;
  float *a = calloc(size, sizeof *a), *b = calloc(size, sizeof *b), sums[ROWS];
  if (!a || !b)
    fail("out of memory", argv[2]);
  for (int row = 0; row < ROWS; row++) {
    for (size_t i = 0; i < p.length; i++) {
      a[i * stride] = next_value(&p);
      b[i * stride] = next_value(&p);
    }
    sums[row] = dot(a, b, p.length, stride);
  }
  write_rows(argv[3], sums);
  free(a);
  free(b);
  return 0;
}
