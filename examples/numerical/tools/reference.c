/* The same sums in double precision, without the library, and the sums of their terms' sizes. */
#include "problem.h"

int main(int argc, char **argv) {
  if (argc != 4)
    fail("takes INPUT OUTPUT MAGNITUDE", argv[0]);
  struct problem p = read_problem(argv[1]);
  float sums[ROWS], magnitudes[ROWS];
  for (int row = 0; row < ROWS; row++) {
    double sum = 0, magnitude = 0;
    for (size_t i = 0; i < p.length; i++) {
      double term = next_value(&p);
      term *= next_value(&p);
      sum += term;
      magnitude += term < 0 ? -term : term;
    }
    sums[row] = sum;
    magnitudes[row] = magnitude;
  }
  write_rows(argv[2], sums);
  write_rows(argv[3], magnitudes);
  return 0;
}
