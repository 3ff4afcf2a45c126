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
ON_REALS = {
    name + suffix: (name, type)
    for name in _set(_MATH) - _set("cabs carg cexp cimag conj cpow creal csqrt ldexp scalbn")
    for suffix, type in (("", "f64"), ("f", "f32"), ("l", "f80"))
}
"""The functions whose arguments and result all have one type: each one's plain name, and that type."""
PURE_INTEGER = _set(
    """abs labs llabs min max floord ceild lround llround lrint llrint ilogb isnan isinf isfinite signbit
    isalpha isalnum isdigit islower isspace isupper tolower toupper atoi atol atoll strlen strcmp strncmp
    memcmp clock omp_get_thread_num omp_get_num_threads omp_get_max_threads omp_get_num_procs omp_in_parallel
    omp_get_team_num omp_get_num_teams omp_get_level omp_get_place_num omp_is_initial_device
    __builtin_popcount __builtin_clz __builtin_ctz"""
)
"""These read their arguments, and what those point to, and change nothing."""

CUSTOMARY = _set("min max floord ceild")
"""These are in no standard, but loop generators use them."""

CLOCKS = _set("clock omp_get_wtime")
"""What these give depends on when they are called."""

SECOND_RESULTS = {
    name + suffix: places
    for name, places in {"frexp": (1,), "modf": (1,), "remquo": (2,), "sincos": (1, 2)}.items()
    for suffix in ("", "f", "l")
}
"""These are pure, but for writing the one cell that each of these arguments points to."""

OUTPUT = _set("printf fprintf puts fputs putchar putc fputc fflush perror fwrite")
"""These lock their stream, so threads may call them at once."""

ALLOCATORS = _set("malloc calloc realloc alloca aligned_alloc memalign valloc _mm_malloc")
SIZE_IN_BYTES = {"malloc": 0, "alloca": 0, "aligned_alloc": 1, "memalign": 1, "_mm_malloc": 0}
"""Which argument gives it."""
FILLERS = _set("memset memcpy memmove bzero strcpy strncpy strcat sprintf snprintf free _mm_free")
"""These write what their first argument points to, and read what the others do."""

BYTEWISE = _set("memset memcpy memmove bzero memcmp")
"""The last argument of these counts bytes."""

FORMATS = {"printf": 0, "fprintf": 1, "sprintf": 1, "snprintf": 2}
"""Which argument is the format, in which a `%n` writes an integer."""

UNCONTROLLED = _set(
    """pthread_create thrd_create clone vfork signal sigaction setjmp _setjmp sigsetjmp __builtin_setjmp
    getcontext swapcontext"""
)
"""These start a thread or a handler, or return twice."""
RETURNS_ARGUMENT = FILLERS | _set(
    "memchr strchr strrchr strstr strpbrk strtok fgets bsearch __builtin_assume_aligned"
)
CALLS_BACK_IN_TURN = _set("qsort bsearch atexit")

EXITS = _set("exit _exit _Exit abort")
STATEFUL = _set(
    """rand srand random srandom drand48 srand48 lrand48 time gettimeofday clock_gettime scanf fscanf sscanf
    fread fgets fopen fclose strtol strtoul strtod getenv rand_r sleep usleep omp_set_num_threads
    omp_set_dynamic omp_set_nested omp_init_lock omp_destroy_lock"""
)
"""These change the library's own state and what their arguments point to, but no other variable."""
