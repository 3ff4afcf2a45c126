"""What is known of the C library's functions."""

from __future__ import annotations

_MATH = """acos acosh asin asinh atan atan2 atanh cabs carg cbrt ceil cexp cimag conj copysign cos cosh cpow
    creal csqrt erf erfc exp exp10 exp2 expm1 fabs fdim floor fma fmax fmin fmod hypot ldexp log log10
    log1p log2 logb nearbyint nextafter pow remainder rint round rsqrt scalbn sin sinh sqrt tan tanh
    tgamma trunc"""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


PURE_REAL = frozenset(name + suffix for name in _MATH.split() for suffix in ("", "f", "l")) | _set(
    "omp_get_wtime omp_get_wtick atof difftime"
)
PURE_INTEGER = _set(
    """abs labs llabs min max floord ceild lround llround lrint llrint ilogb isnan isinf isfinite signbit
    isalpha isalnum isdigit islower isspace isupper tolower toupper atoi atol atoll strlen strcmp strncmp
    memcmp clock omp_get_thread_num omp_get_num_threads omp_get_max_threads omp_get_num_procs omp_in_parallel
    omp_get_team_num omp_get_num_teams omp_get_level omp_get_place_num omp_is_initial_device
    __builtin_popcount __builtin_clz __builtin_ctz"""
)
"""These read their arguments, and what those point to, and change nothing."""

OUTPUT = _set("printf fprintf puts fputs putchar putc fputc fflush perror fwrite")
"""These lock their stream, so threads may call them at once."""

ALLOCATORS = _set("malloc calloc realloc alloca aligned_alloc memalign valloc _mm_malloc")
FILLERS = _set("memset memcpy memmove bzero strcpy strncpy strcat sprintf snprintf free _mm_free")
"""These write what their first argument points to, and read what the others do."""

EXITS = _set("exit _exit _Exit abort")
STATEFUL = _set(
    """rand srand random srandom drand48 srand48 lrand48 time gettimeofday clock_gettime scanf fscanf sscanf
    fread fgets fopen fclose strtol strtoul strtod getenv frexp modf rand_r sleep usleep omp_set_num_threads
    omp_set_dynamic omp_set_nested omp_init_lock omp_destroy_lock"""
)
"""These change the library's own state and what their arguments point to, but no other variable."""
