module {
  func.func @f(%arg0: memref<8xf32>, %arg1: memref<4xf32>) {
    affine.parallel (%arg2) = (0) to (8) {
      %0 = affine.load %arg0[%arg2] : memref<8xf32>
      %1 = arith.addf %0, %0 : f32
      affine.store %1, %arg0[%arg2] : memref<8xf32>
    }
    affine.parallel (%arg2) = (0) to (4) {
      %0 = affine.load %arg0[%arg2] : memref<8xf32>
      affine.store %0, %arg1[%arg2] : memref<4xf32>
    }
    return
  }
}

