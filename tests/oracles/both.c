/* Runs before.c and after.c on the same random inputs, at each pair of sizes that it reads. */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#define f before
#include "before.c"
#undef f
#define f after
#include "after.c"

enum { MARGIN = 32, CELLS = 256, TRIALS = 60 };
static T memory[2][3][CELLS];
static sigjmp_buf stop;

static void stopped(int signal) { siglongjmp(stop, 1); }

static T number(int trial) {
  double scale = trial % 3 == 0 ? 4 : trial % 3 == 1 ? 20 : (T) 0.5 ? 1 : 1e6, x = (drand48() - 0.3) * scale;
  return (T) 0.5 && trial % 6 ? (T) x : (T) (long) x;
}

static int runs(int version, int n, int m, T s) {
  T (*own)[CELLS] = memory[version];
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 100000}, NULL);
  if (sigsetjmp(stop, 1)) return 0;
  (version ? after : before)(n, m, s, own[0] + MARGIN, own[1] + MARGIN, own[2] + MARGIN);
  return 1;
}

static const char *outcome(int n, int m) {
  const char *found = "same";
  for (int trial = 0; trial < TRIALS; trial++) {
    T *first = memory[0][0], *second = memory[1][0], s = number(trial);
    for (int k = 0; k < 3 * CELLS; k++) first[k] = second[k] = number(trial);
    if (!runs(0, n, m, s)) return "void";
    if (!runs(1, n, m, s)) return "stops";
    for (int k = 0; k < 3 * CELLS; k++)
      if (first[k] != second[k] && (first[k] == first[k] || second[k] == second[k])) found = "different";
  }
  return found;
}

int main(void) {
  int signals[] = {SIGILL, SIGTRAP, SIGSEGV, SIGVTALRM}, n, m;
  for (int k = 0; k < 4; k++) signal(signals[k], stopped);
  while (scanf("%d %d", &n, &m) == 2) puts(outcome(n, m));
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);
  return 0;
}
