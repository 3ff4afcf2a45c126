"""MLIR's `func`, `affine`, `scf`, `memref`, `arith` and `math` as loop programs."""
