module {
  func.func @f(%arg0: memref<8xf32>, %arg1: memref<4xf32>) {
    %alloc = memref.alloc() : memref<1xf32>
    affine.for %arg2 = 0 to 8 {
      %0 = affine.load %arg0[%arg2] : memref<8xf32>
      %1 = arith.addf %0, %0 : f32
      affine.store %1, %arg0[%arg2] : memref<8xf32>
    }
    affine.for %arg2 = 0 to 4 {
      %0 = affine.load %arg0[%arg2] : memref<8xf32>
      %1 = arith.addf %0, %0 : f32
      affine.store %1, %alloc[0] : memref<1xf32>
      %2 = affine.load %alloc[0] : memref<1xf32>
      affine.store %2, %arg1[%arg2] : memref<4xf32>
    }
    return
  }
}

