/* Runs functions that gcc has instrumented for ThreadSanitizer, with hooks that print each access.
   A run ends with "done", or with "void" if it is undefined, strays or takes too long. */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HALF = 2400, STEPS = 3000 };
struct point { double x; double y[2]; };
typedef void kernel(int, int, double *, double *, double (*)[3], struct point *, double **, int *);
extern kernel *const kernels[];

double g;
/* Each array starts in the middle of its space, and is followed by as much that nothing may touch. */
static double space[9][4 * HALF];
static const char *const names[9] = {"a", "b", "c", "s", "d", "r0", "r1", "r2", "r3"};
static double *rows[4];
static int unlogged[64] = {[30] = 1, 3, 2, 1, 0, 2, 1};
int *const outer = unlogged + 32;
static sigjmp_buf out;
static int steps;
static char *stack;

static void stop(int signal) { siglongjmp(out, 1); }

static void note(const char *mode, const char *at) {
  char here;
  long offset = at - (char *) space, within = offset % (long) sizeof space[0];
  if (at == (char *) &g) printf("%s g 0\n", mode);
  else if (at >= (char *) rows && at < (char *) (rows + 4)) printf("%s r %ld\n", mode, at - (char *) rows);
  else if (offset >= 0 && offset < sizeof space && within < 16 * HALF)
    printf("%s %s %ld\n", mode, names[offset / sizeof space[0]], within - 8 * HALF);
  else if (at >= (char *) unlogged && at < (char *) (unlogged + 64)) return;
  else if (at < &here || at > stack) {
    extern char __executable_start, __data_start;
    if (*mode == 'w' || at < &__executable_start || at > &__data_start) stop(0);
  }
}

#define HOOKS(size) \
  void __tsan_read##size(char *at) { note("read", at); } \
  void __tsan_write##size(char *at) { note("write", at); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8)
void __tsan_init(void) {}
void __tsan_func_entry(void *from) {}
void __tsan_func_exit(void) {}
void __sanitizer_cov_trace_pc(void) { if (++steps > STEPS) stop(0); }
void failed(const char *what, const char *file, unsigned line, const char *function) { stop(0); }

void *logged_memset(void *to, int value, size_t size) {
  for (size_t k = 0; k < size; k += 8) note("write", (char *) to + k);
  return memset(to, value, size);
}

void *logged_memcpy(void *to, const void *from, size_t size) {
  for (size_t k = 0; k < size; k += 8) note("read", (char *) from + k), note("write", (char *) to + k);
  return memcpy(to, from, size);
}

int main(void) {
  static int number, n, m;
  int *d = (int *) (space[4] + HALF);
  stack = __builtin_frame_address(0);
  struct sigaction action = {.sa_handler = stop};
  sigaction(SIGILL, &action, 0), sigaction(SIGTRAP, &action, 0), sigaction(SIGFPE, &action, 0);
  for (int k = 0; k < 4; k++) rows[k] = space[5 + k] + HALF;
  for (int k = -2 * HALF; k < 2 * HALF; k++) d[k] = (k * k + k / 2 + 1) & 3;
  while (scanf("%d %d %d", &number, &n, &m) == 3) {
    steps = 0;
    if (sigsetjmp(out, 1)) {
      puts("void");
      continue;
    }
    kernels[number](n, m, space[0] + HALF, space[1] + HALF, (void *) (space[2] + HALF),
                    (void *) (space[3] + HALF), rows, d);
    puts("done");
  }
}
