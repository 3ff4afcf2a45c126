// Doubles x in place, and copies its first half to y.
func.func @f(%x: memref<8xf32>, %y: memref<4xf32>) {
  affine.for %i = 0 to 8 {
    %v = affine.load %x[%i] : memref<8xf32>
    %w = arith.addf %v, %v : f32
    affine.store %w, %x[%i] : memref<8xf32>
  }
  affine.for %i = 0 to 4 {
    %v = affine.load %x[%i] : memref<8xf32>
    affine.store %v, %y[%i] : memref<4xf32>
  }
  return
}
